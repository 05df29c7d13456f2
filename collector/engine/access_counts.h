/* Counts the memory accesses to each live block, for the MemProf fields.
 *
 * An access event gives an address anywhere inside a block, but the table of blocks can only be
 * searched by a block's start. So accesses are counted by address instead: each 4-byte grain of
 * memory that was ever accessed has a counter, which only rises. A block's count is the sum over
 * its grains, less what that sum was when the block was allocated. A block thus gets none of the
 * accesses to an earlier block at its address. An access to a pool's block also counts for the slab
 * in which that block lies. */
#pragma once

#include "blocks.h"

struct access_counts {
    bool in_use;
    /* Both reuse the hash table of blocks, with other meanings for its fields.
     *
     * An entry of `pages` covers a range of grains. Its `stamp` points to their counters, and its
     * `size` is their sum.
     *
     * An entry of `corrections` belongs to the live block with the same heap and address. Its
     * `size` is added, modulo 2^64, to the sum over that block's grains. */
    struct blocks pages, corrections;
};

/* The next three functions return false for lack of memory, after which no count can be trusted.
 *
 * Counts accesses to an address. */
bool access_counts_add(struct access_counts *counts, uint64_t address, uint64_t accesses);
/* Counts accesses to one block, without saying where in it. */
bool access_counts_credit(struct access_counts *counts, const struct block *block,
                          uint64_t accesses);
/* Starts a new block's count at 0. */
bool access_counts_begin(struct access_counts *counts, const struct block *block);

/* A block's count so far. */
uint64_t access_counts_of(struct access_counts *counts, const struct block *block);
/* Returns a block's final count, and forgets the block. */
uint64_t access_counts_end(struct access_counts *counts, const struct block *block);

void access_counts_destroy(struct access_counts *counts);
