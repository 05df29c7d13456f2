/* Gives each access to the blocks that hold its address.
 *
 * Every four bytes that were ever accessed have a counter, which only rises. A block's count is the
 * sum over its range, less what that was when it was allocated. So a pool's block and its slab both
 * get an access, and no block gets its predecessor's. */
#pragma once

#include "blocks.h"

struct access_counts {
    bool in_use;
    /* Both borrow the block table. A page's `size` is its sum, and its `stamp` points to its
     * counters. A correction's `size` is added to the sum of the block at its heap and address. */
    struct blocks pages, corrections;
};

/* These are false if there was no room, after which no count is right. */
bool access_counts_add(struct access_counts *counts, uint64_t address, uint64_t accesses);
bool access_counts_credit(struct access_counts *counts, const struct block *block,
                          uint64_t accesses);
bool access_counts_begin(struct access_counts *counts, const struct block *block);

uint64_t access_counts_of(struct access_counts *counts, const struct block *block);
/* The same, and forgets the block. */
uint64_t access_counts_end(struct access_counts *counts, const struct block *block);

void access_counts_destroy(struct access_counts *counts);
