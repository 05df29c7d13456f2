/* The sampled live blocks, which lie in the segment, and the private index that finds them.
 *
 * Every free asks whether its block is here, and nearly always hears "no" from one byte of a
 * counting filter. Behind that are levels of 8-slot buckets, each level twice the last. A block
 * goes into the first level whose bucket has room, so nothing is ever moved, and no lock is needed.
 */
#pragma once

#include "arena.h"
#include "segment.h"

enum { SAMPLE_FILTER_BITS = 16, SAMPLE_LEVELS = 14 };

struct sample_table {
    _Atomic(struct sample_level *) levels[SAMPLE_LEVELS];
    _Atomic uint8_t filter[1 << SAMPLE_FILTER_BITS];
};

struct sample_slot {
    struct sample_record *record;
    _Atomic uint64_t *tags; /* its bucket's */
    uint32_t id;
    union sample_state state; /* when it was found */
};

INLINE _Atomic uint8_t *sample_filter_of(struct sample_table *table, const void *block) {
    return &table->filter[(uintptr_t)block * 0x9e3779b97f4a7c15ULL >> (64 - SAMPLE_FILTER_BITS)];
}

/* Relaxed: however the block came from the thread that sampled it, that orders the two. */
INLINE bool sample_table_may_hold(struct sample_table *table, const void *block) {
    return load_relaxed(sample_filter_of(table, block));
}

/* What the table has at one address. A slot's `record` is NULL if there is none. */
struct sample_matches {
    struct sample_slot own;
    /* The newest in another heap. As in the engine's ledger, malloc's blocks are never matched
     * with an ITT heap's. */
    struct sample_slot foreign;
};

struct sample_matches sample_table_find(struct sample_table *table, uint32_t heap,
                                        const void *block);

/* An empty slot for the caller to fill. False, and counted, if there is no room. */
bool sample_table_claim(struct sample_table *table, struct segment *segment, struct arena *arena,
                        const void *block, struct sample_slot *slot);

/* Gives back a slot that the caller has emptied. */
void sample_table_release(struct sample_table *table, const void *block,
                          const struct sample_slot *slot);
