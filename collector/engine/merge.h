/* Reads a segment's lanes and hands their events to the ledger in stamp order.
 *
 *     lane 1:  10  14  19          first look: the newest stamp is W = 19
 *     lane 2:  12      (17) (21)   second look also finds 17 and 21
 *     lane 3:  (idle)              folded: 10 12 14 17 19; 21 waits for the next pass
 *
 * An event's causes were published before it was stamped. Whatever caused an event stamped at or
 * before W was therefore published before the first look ended, and the second look finds it.
 * No idle lane is waited for.
 *
 * The segment is hostile and may change under us: each value is copied once, then checked. */
#pragma once

#include <pthread.h>
#include <time.h>

#include "ledger.h"
#include "spool.h"
#include "tournament.h"

#define load_relaxed(place) atomic_load_explicit(place, memory_order_relaxed)
#define load_acquire(place) atomic_load_explicit(place, memory_order_acquire)
#define store_relaxed(place, value) atomic_store_explicit(place, value, memory_order_relaxed)

struct region {
    uint64_t offset, record_size, capacity;
};

struct cursor {
    struct lane_record *shared;
    uint64_t tail, head;
    /* The ring that holds event `tail`, and the number of the first event that it does not. */
    const struct event *ring;
    uint64_t mask, ring_end;
    struct lane_memory memory;
};

struct merge {
    char *segment;
    size_t size;
    /* The last three have no capacity if the segment lacks them, or the fields that we use. */
    struct region lanes, events, heaps, sites, samples;
    struct ledger *ledger;
    struct spool_batch *trace;

    struct cursor *cursors;
    uint32_t lane_count;
    /* The lanes that have events in this pass, in the order in which they entered the tournament.
     */
    struct cursor **entered;
    struct tournament tournament;

    uint64_t progress;
    /* When the latest pass began that left no event behind. */
    _Atomic uint64_t caught_up_ns;
    /* Why the segment can no longer be read, or NULL. */
    _Atomic(const char *) damage;

    pthread_mutex_t lock;
    /* Mutexes are unfair: without this, a busy pump would keep a snapshot out for ever. */
    _Atomic unsigned waiters;
};

static inline uint64_t monotonic_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static inline struct segment_header *header_of(const struct merge *merge) {
    return (struct segment_header *)merge->segment;
}

/* Pairs with raise_to in the agent's table_extend: the records' pages exist. */
static inline uint64_t published_count(const struct merge *merge, enum table_id table) {
    return load_acquire(&header_of(merge)->tables[table].count);
}

static inline uint32_t records_in(const struct merge *merge, enum table_id id,
                                  const struct region *table) {
    uint64_t count = published_count(merge, id);
    return (uint32_t)(count < table->capacity ? count : table->capacity);
}

static inline void *record_at(const struct merge *merge, const struct region *table, uint64_t id) {
    return merge->segment + table->offset + id * table->record_size;
}

/* The caller holds the lock for all of these. */
void merge_open(struct merge *merge);
void merge_close(struct merge *merge);

/* One pass, which ends early after about `budget` events. Returns how many it folded. */
uint64_t merge_drain(struct merge *merge, uint64_t budget);

/* Tells waiting threads that the daemon is at work, if not yet on their lanes. */
void merge_show_progress(struct merge *merge);

/* Copies whole aligned words in rising order, which read(2) does not promise. */
bool merge_copy_words(struct merge *merge, uint64_t *to, uint64_t offset, size_t words);
