/* The sampled live blocks, which lie in the segment, and the private index that finds them.
 *
 * Every free asks whether its block is here, and nearly always hears "no" from one byte of a
 * counting filter. Behind that are levels of 8-slot buckets, each level twice the last. A block
 * goes into the first level whose bucket has room, so nothing is ever moved, and no lock is needed.
 */
#pragma once

#include "../arena.h"
#include "../segment/segment.h"

enum { SAMPLE_FILTER_SIZE = 1 << 19, SAMPLE_FILTER_GRAIN = 1 << 10, SAMPLE_LEVELS = 14 };

struct sample_table {
    _Atomic(struct sample_level *) levels[SAMPLE_LEVELS];
};

/* The process's, in memory that fork wipes. */
SHARED _Atomic uint8_t *sample_filter;

struct sample_slot {
    struct sample_record *record;
    _Atomic uint64_t *tags; /* its bucket's */
    uint32_t id;
    union sample_state state; /* when it was found */
};

/* Not hashed: the blocks that a program is busy with then need few cache lines of the filter. */
INLINE _Atomic uint8_t *sample_filter_of(const void *block) {
    /* The same as block / GRAIN % SIZE, in one instruction less: the product drops the high bits.
     */
    enum { SCALE = (1ULL << 32) / SAMPLE_FILTER_SIZE / SAMPLE_FILTER_GRAIN };
    uint32_t scaled = (uint32_t)(uintptr_t)block * SCALE;
    __asm__("" : "+r"(scaled)); /* or the compiler would turn it back */
    return &sample_filter[scaled / (SCALE * SAMPLE_FILTER_GRAIN)];
}

/* Makes the filter answer "maybe" for NULL from now on, which spares the fast path of free a test
 * of its own for that. */
void sample_table_include_null(void);

/* Relaxed: however the block came from the thread that sampled it, that orders the two. */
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
void sample_table_release(const void *block, const struct sample_slot *slot);
