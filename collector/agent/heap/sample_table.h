/* The table of live samples: the blocks that sampled mode chose to record, and that have not been
 * freed yet. The records lie in the segment, where the daemon reads them. The index that finds a
 * record by its block's address is private.
 *
 * Every free has to ask whether its block is a sample, and the answer is nearly always no. So it
 * first reads one byte of a filter, which counts the samples in each KiB of the address space
 * (modulo the filter's size). Only if that count is not 0 does it search the table.
 *
 * The table is a hash table that grows without a lock. It has levels, each twice as large as the
 * one before and made when it is first needed. In each level, an address hashes to one bucket of
 * 8 slots. A sample goes into the first level whose bucket has room, and a search looks at one
 * bucket in each level. So no sample is ever moved. */
#pragma once

#include "../arena.h"
#include "../segment/segment.h"

enum { SAMPLE_FILTER_SIZE = 1 << 19, SAMPLE_FILTER_GRAIN = 1 << 10, SAMPLE_LEVELS = 14 };

struct sample_table {
    _Atomic(struct sample_level *) levels[SAMPLE_LEVELS];
};

/* The filter. It lies in memory that fork wipes, since a child starts without samples. */
SHARED _Atomic uint8_t *sample_filter;

struct sample_slot {
    struct sample_record *record;
    _Atomic uint64_t *tags; /* the tags of the slot's bucket */
    uint32_t id;
    union sample_state state; /* the record's state when the slot was found */
};

/* Returns the filter's count for an address. The address is not hashed, so that neighbouring
 * blocks share a cache line of the filter. */
INLINE _Atomic uint8_t *sample_filter_of(const void *block) {
    /* The same as block / GRAIN % SIZE, in one instruction less: the product drops the high bits.
     */
    enum { SCALE = (1ULL << 32) / SAMPLE_FILTER_SIZE / SAMPLE_FILTER_GRAIN };
    uint32_t scaled = (uint32_t)(uintptr_t)block * SCALE;
    __asm__("" : "+r"(scaled)); /* stops the compiler from undoing the trick */
    return &sample_filter[scaled / (SCALE * SAMPLE_FILTER_GRAIN)];
}

/* Makes the filter answer "maybe" for NULL from now on. free(NULL) then takes the slow path, so the
 * fast path, which counts a free, needs no test for NULL. */
void sample_table_include_null(void);

/* Returns false if the block is certainly no sample. A relaxed load is enough: if another thread
 * sampled the block, then whatever passed the pointer to this thread also made the count
 * visible. */
INLINE bool sample_table_may_hold(const void *block) {
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
    bool may_hold; /* compilers will not merge an atomic load into a comparison */
    __asm__ volatile("cmpb $0, %1" : "=@ccne"(may_hold) : "m"(*(uint8_t *)sample_filter_of(block)));
    return may_hold;
#else
    return load_relaxed(sample_filter_of(block));
#endif
}

/* What the table has at one address. A slot's `record` is NULL if there is none. */
struct sample_matches {
    /* The sample in the heap that was asked for. */
    struct sample_slot own;
    /* The newest sample in another heap, for a block that is freed through the wrong one. As in
     * the engine's ledger, malloc's blocks are never matched with those of a heap that the program
     * annotates through ITT. */
    struct sample_slot foreign;
};

struct sample_matches sample_table_find(struct sample_table *table, uint32_t heap,
                                        const void *block);

/* Finds an empty slot for the caller to fill. If there is no room, it counts the refusal and
 * returns false. */
bool sample_table_claim(struct sample_table *table, struct segment *segment, struct arena *arena,
                        const void *block, struct sample_slot *slot);

/* Gives back a slot that the caller has emptied. */
void sample_table_release(const void *block, const struct sample_slot *slot);
