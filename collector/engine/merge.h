/* Reads the events of one process, and applies them to its ledger in the order in which they
 * happened. The ledger (ledger.h) is the daemon's record of the process's live blocks and figures.
 *
 * Each thread of the target writes its events to its own queue in the segment, called a lane. The
 * thread advances the lane's head, and the daemon advances its tail. Each event has a stamp, which
 * is a reading of a clock that all threads share. Order matters across lanes: if one thread frees
 * an address and another is then given it, the ledger must see the free first.
 *
 * Sorting what the lanes hold is not enough, because threads keep writing while we look. We could
 * find a lane empty just before the free is written to it, and then find the allocation in the next
 * lane. Waiting for every lane to have an event is no answer either, since a thread may sleep for
 * hours. So each pass looks at the lanes twice. The first look only finds the newest stamp, called
 * the watermark. The second look collects the events, and those up to the watermark are applied:
 *
 *     lane 1:  10  14  19          first look: the watermark is 19
 *     lane 2:  12      (17) (21)   the second look also finds 17 and 21
 *     lane 3:  (idle)              applied: 10 12 14 17 19; 21 waits for the next pass
 *
 * This is safe because the agent publishes a free before the allocator frees the block, and stamps
 * an allocation after the allocator returns. So whatever an event depends on was published before
 * that event was stamped. An event up to the watermark was stamped before the first look ended, and
 * the second look therefore finds all that it depends on. tests/models/merge.pml checks this rule.
 *
 * Any local user can write a segment, and can change it while we read it. So each value is first
 * copied out of the segment, and the copy is checked and used. */
#pragma once

#include <pthread.h>
#include <time.h>

#include "containers/tournament.h"
#include "ledger.h"
#include "spool.h"

#define load_relaxed(place) atomic_load_explicit(place, memory_order_relaxed)
#define load_acquire(place) atomic_load_explicit(place, memory_order_acquire)
#define store_relaxed(place, value) atomic_store_explicit(place, value, memory_order_relaxed)

/* Where one of the segment's tables lies. The offset and the record's size are in bytes. */
struct region {
    uint64_t offset, record_size, capacity;
};

/* The daemon's position in one lane. A lane's events are numbered from 0, and those from `tail` up
 * to `head` are waiting. A lane grows by moving on to a larger ring buffer, so they may lie in
 * several rings. */
struct cursor {
    struct lane_record *shared;
    uint64_t tail, head;
    /* The ring that holds event `tail`. `mask` is its capacity less one, and `ring_end` is the
     * number of the first event that lies in the next ring. */
    const struct event *ring;
    uint64_t mask, ring_end;
    struct lane_memory memory;
};

/* The state of reading one segment. */
struct merge {
    char *segment;
    size_t size;
    /* `heaps`, `sites` and `samples` have a capacity of 0 if the segment lacks that table, or if
     * its records are too short to have the fields that we use. */
    struct region lanes, events, heaps, sites, samples;
    struct ledger *ledger;
    /* Events of a timeline that have not yet been written to its file; see spool.h. */
    struct spool_batch *trace;

    /* One for each lane, by its id. Ids start at 1. */
    struct cursor *cursors;
    uint32_t lane_count;
    /* The lanes that have events in this pass. The tournament's entrant i is `entered[i]`. */
    struct cursor **entered;
    struct tournament tournament;

    /* The value that was last written to the header's `progress`; see merge_show_progress. */
    uint64_t progress;
    /* The start of the latest pass that applied every event up to its watermark. */
    _Atomic uint64_t caught_up_ns;
    /* Why the segment can no longer be read, or NULL. */
    _Atomic(const char *) damage;

    pthread_mutex_t lock;
    /* How many threads wait for `lock`. The pump, the thread that drains all segments, skips this
     * one while there are any. Mutexes are not fair, so a busy pump could otherwise keep a snapshot
     * waiting for ever. */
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

/* How many records of a table the agent has handed out. Pairs with raise_to in the agent's
 * table_extend, which comes after it has reserved the records' pages. */
static inline uint64_t published_count(const struct merge *merge, enum table_id table) {
    return load_acquire(&header_of(merge)->tables[table].count);
}

/* The same count, limited to the table's capacity so that it is safe to index with. */
static inline uint32_t records_in(const struct merge *merge, enum table_id id,
                                  const struct region *table) {
    uint64_t count = published_count(merge, id);
    return (uint32_t)(count < table->capacity ? count : table->capacity);
}

static inline void *record_at(const struct merge *merge, const struct region *table, uint64_t id) {
    return merge->segment + table->offset + id * table->record_size;
}

/* The caller must hold `lock` for each of the functions below.
 *
 * merge_open tells the agent that a daemon reads its segment. merge_close tells it that the daemon
 * has gone, unmaps the segment and frees the ledger. */
void merge_open(struct merge *merge);
void merge_close(struct merge *merge);

/* Makes one pass over the lanes, which ends early after about `budget` events. Returns the number
 * of events that it applied. */
uint64_t merge_drain(struct merge *merge, uint64_t budget);

/* Tells the target that the daemon is alive. A thread whose lane is full keeps waiting only while
 * the header's `progress` changes, and drops events otherwise. */
void merge_show_progress(struct merge *merge);

/* Copies part of the segment one aligned word at a time, from low addresses to high ones. The agent
 * writes the first word of a record last, so if the copy has that word, it has the whole record.
 * read(2) promises no such order. Returns false if the segment was truncated. */
bool merge_copy_words(struct merge *merge, uint64_t *to, uint64_t offset, size_t words);
