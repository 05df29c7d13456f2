/* The passes over a segment's lanes. merge.h explains the order in which they apply events. */
#include "merge.h"

#include <linux/futex.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "counting.h"
#include "guard.h"

enum {
    EVENTS_PER_TAIL_UPDATE = 1024,
    PREFETCH_EVENTS = 64,
    PREFETCH_BLOCKS = 8,
    MANY_BLOCKS = 1 << 16
};

/* Stops all reading of the segment, and keeps the first reason. Returns false, for the caller to
 * pass on. */
static bool reject(struct merge *merge, const char *damage) {
    if (!merge->damage) merge->damage = damage;
    return false;
}

/* Runs `action`, and rejects the segment on SIGBUS, which reading a truncated file raises. */
static bool run_guarded(struct merge *merge, void (*action)(void *), void *argument) {
    return guarded(action, argument) || reject(merge, "it was truncated while being read");
}

/* Adds a cursor for each lane that the agent has made since the last call. */
static bool find_new_lanes(struct merge *merge) {
    uint64_t count = published_count(merge, TABLE_LANES);
    if (count <= merge->lane_count) return true;
    if (count > merge->lanes.capacity) return reject(merge, "it counts more lanes than it holds");
    struct cursor *cursors = realloc(merge->cursors, count * sizeof *cursors);
    merge->cursors = cursors ?: merge->cursors;
    struct cursor **entered = realloc(merge->entered, count * sizeof *entered);
    merge->entered = entered ?: merge->entered;
    struct entrant *nodes = realloc(merge->tournament.nodes, 2 * count * sizeof *nodes);
    merge->tournament.nodes = nodes ?: merge->tournament.nodes;
    if (!cursors || !entered || !nodes) return reject(merge, "the daemon ran out of memory");
    for (uint32_t id = merge->lane_count; id < count; merge->lane_count = ++id) {
        struct lane_record *shared = record_at(merge, &merge->lanes, id);
        uint64_t tail = load_relaxed(&shared->tail);
        cursors[id] = (struct cursor){shared, tail, tail, .memory.id = (uint16_t)id};
    }
    return true;
}

/* Points `cursor` at the ring that holds event `number`. */
static bool select_ring(struct merge *merge, struct cursor *cursor, uint64_t number) {
    cursor->ring_end = UINT64_MAX;
    for (int i = LANE_RINGS - 1; i >= 0; i--) {
        struct lane_ring *ring = &cursor->shared->rings[i];
        /* Pairs with the release store in the agent's add_ring. */
        uint64_t capacity = load_acquire(&ring->capacity);
        if (!capacity) continue;
        uint64_t first = load_relaxed(&ring->first), start = load_relaxed(&ring->start);
        if (first > number) {
            cursor->ring_end = first;
            continue;
        }
        if ((capacity & (capacity - 1)) || start + capacity > merge->events.capacity) break;
        cursor->ring = (const struct event *)(merge->segment + merge->events.offset) + start;
        cursor->mask = capacity - 1;
        return true;
    }
    return reject(merge, "a lane has no valid ring");
}

/* The stamp of an event in the current ring. It is never NO_STAMP, which the tournament takes to
 * mean that the lane is empty. */
static uint64_t stamp_at(const struct cursor *cursor, uint64_t number) {
    uint64_t stamp = *(const volatile uint64_t *)&cursor->ring[number & cursor->mask].stamp;
    return stamp - (stamp == NO_STAMP);
}

static bool has_events(struct merge *merge, struct cursor *cursor) {
    /* Pairs with the release store in the agent's lane_write. */
    cursor->head = load_acquire(&cursor->shared->head);
    if (cursor->head - cursor->tail > merge->events.capacity)
        return reject(merge, "a lane's head is out of range");
    return cursor->head != cursor->tail;
}

/* The first look: finds the newest stamp, or returns false if no lane has an event. Stamps need not
 * rise within a lane, so each lane's oldest event counts as well as its newest. That way every pass
 * applies at least one event. */
static bool find_watermark(struct merge *merge, uint64_t *watermark) {
    bool found = false;
    for (uint32_t id = 1; id < merge->lane_count; id++) {
        struct cursor *cursor = &merge->cursors[id];
        if (!has_events(merge, cursor)) continue;
        const uint64_t numbers[] = {cursor->head - 1, cursor->tail};
        for (int i = 0; i < 2 && select_ring(merge, cursor, numbers[i]); i++) {
            uint64_t stamp = stamp_at(cursor, numbers[i]);
            if (stamp > *watermark) *watermark = stamp;
        }
        found = true;
    }
    return found;
}

/* The second look: reads the heads again, and enters each lane that has events into the
 * tournament. */
static void queue_lanes(struct merge *merge) {
    if (!find_new_lanes(merge)) return;
    uint64_t backlog = 0;
    for (uint32_t id = 1; id < merge->lane_count; id++) {
        struct cursor *cursor = &merge->cursors[id];
        if (has_events(merge, cursor) && select_ring(merge, cursor, cursor->tail)) {
            merge->entered[merge->tournament.count] = cursor;
            merge->tournament.nodes[merge->tournament.count++].stamp =
                stamp_at(cursor, cursor->tail);
        }
        backlog += cursor->head - cursor->tail;
    }
    /* Honest lanes never share memory. Forged ones could all point at one tiny ring, claim millions
     * of events each, and keep this pass going for an hour. */
    if (backlog > merge->events.capacity) reject(merge, "its lanes claim more than it holds");
    tournament_begin(&merge->tournament);
}

/* Gives an event to the ledger, or to the spool if it belongs to a timeline. Returns false if it is
 * malformed. */
INLINE bool apply_event(struct merge *merge, struct cursor *cursor, const struct event *event) {
    if (likely(event->kind < EVENT_TRACE_THREAD || event->kind > EVENT_TRACE_TEXT))
        return ledger_apply(merge->ledger, &cursor->memory, event);
    merge->ledger->account.events++;
    spool_add(&merge->trace, header_of(merge), *event, cursor->memory.id);
    return true;
}

/* Starts to load the hash table's slots for events that are about to be applied. Doing several at
 * once lets their cache and TLB misses overlap. */
INLINE void prefetch_blocks(struct ledger *ledger, const struct event *events) {
    const struct block *homes[PREFETCH_BLOCKS];
    for (int i = 0; i < PREFETCH_BLOCKS; i++) {
        homes[i] = shard_home(shard_of(&ledger->blocks, events[i].address), events[i].address);
        __builtin_prefetch(homes[i]);
    }
    /* A large table is kept fuller, so a search there usually goes on into the next cache lines. */
    for (int i = 0; ledger->blocks.count > MANY_BLOCKS && i < PREFETCH_BLOCKS; i++) {
        __builtin_prefetch(homes[i] + 2);
        __builtin_prefetch(homes[i] + 4);
    }
}

/* Applies the event at `next`, and the following ones while they lie before `end` and are stamped
 * no later than `until`. Prefetching may look ahead as far as `published_end`. Returns the first
 * event that it did not apply, or NULL if one was malformed. */
INLINE const struct event *apply_events(struct merge *merge, struct cursor *cursor,
                                        const struct event *next, const struct event *end,
                                        const struct event *published_end, uint64_t until) {
    struct ledger *ledger = merge->ledger;
    bool is_plain = ledger_is_plain(ledger);
    do {
        struct event event = *next;
        /* Stops the compiler from reading the segment again in place of the copy. The target could
         * change the event between a check and a use. */
        __asm__ volatile("" : "+m"(event));
        /* Prefetching past the head would take away the cache line to which the thread is
         * writing. */
        if (published_end - next > PREFETCH_EVENTS) __builtin_prefetch(next + PREFETCH_EVENTS);
        if ((uintptr_t)next / sizeof *next % PREFETCH_BLOCKS == 0 &&
            published_end - next >= 2 * PREFETCH_BLOCKS)
            prefetch_blocks(ledger, next + PREFETCH_BLOCKS);
        if (likely(is_plain) && ledger_apply_fast(ledger, &cursor->memory, &event)) continue;
        if (!apply_event(merge, cursor, &event)) return NULL;
        is_plain = ledger_is_plain(ledger);
    } while (++next < end && *(const volatile uint64_t *)&next->stamp <= until);
    return next;
}

/* Applies events of the lane with the earliest stamp, until another lane has an earlier one.
 * Returns how many it applied. */
static uint64_t apply_run(struct merge *merge, uint64_t watermark) {
    struct tournament *tournament = &merge->tournament;
    /* Node 1 is the root of the tournament, and holds the winner. */
    struct cursor *cursor = merge->entered[tournament->nodes[1].leaf - tournament->count];
    uint64_t until = tournament_runner_up(tournament);
    if (until > watermark) until = watermark;
    /* Take only events that are adjacent in memory: stop where the ring wraps or the next ring
     * begins. */
    uint64_t first = cursor->tail, count = cursor->mask + 1 - (first & cursor->mask);
    if (count > cursor->head - first) count = cursor->head - first;
    if (count > cursor->ring_end - first) count = cursor->ring_end - first;
    const struct event *start = &cursor->ring[first & cursor->mask];
    const struct event *end =
        start + (count < EVENTS_PER_TAIL_UPDATE ? count : EVENTS_PER_TAIL_UPDATE);
    if (!(end = apply_events(merge, cursor, start, end, start + count, until)))
        return reject(merge, "it holds a malformed event");
    cursor->tail += (uint64_t)(end - start);
    /* Pairs with the acquire load in the agent's room: these slots may now be overwritten. */
    atomic_store_explicit(&cursor->shared->tail, cursor->tail, memory_order_release);

    bool has_more = cursor->tail != cursor->head &&
                    (cursor->tail < cursor->ring_end || select_ring(merge, cursor, cursor->tail));
    tournament_replay(tournament, has_more ? stamp_at(cursor, cursor->tail) : NO_STAMP);
    return cursor->tail - first;
}

/* Writes the time to the header's `progress`, and makes sure that the value rises even on a coarse
 * clock. The store is relaxed because the agent reads no other data on the strength of it. */
static void show_progress(void *argument) {
    struct merge *merge = argument;
    uint64_t nanoseconds = monotonic_ns();
    merge->progress = nanoseconds > merge->progress ? nanoseconds : merge->progress + 1;
    store_relaxed(&header_of(merge)->progress, merge->progress);
}

/* Wakes the threads that wait for room in a full lane. It does so only once half of the ring is
 * free, because a thread that was woken earlier would have to wait again after a few events. */
static void wake_waiting_lanes(struct merge *merge) {
    for (uint32_t id = 1; id < merge->lane_count; id++) {
        struct cursor *cursor = &merge->cursors[id];
        if (!load_relaxed(&cursor->shared->waiting) ||
            cursor->head - cursor->tail > cursor->mask / 2)
            continue;
        atomic_store(&cursor->shared->waiting, 0);
        syscall(SYS_futex, &cursor->shared->waiting, FUTEX_WAKE, 1, NULL, NULL, 0);
    }
}

/* Applies the events that are stamped up to `watermark`, or about `budget` of them. */
static void apply_until(struct merge *merge, uint64_t watermark, uint64_t budget) {
    uint64_t applied = 0, applied_when_shown = 0;
    while (applied < budget && !merge->damage &&
           tournament_earliest(&merge->tournament) <= watermark) {
        applied += apply_run(merge, watermark);
        if (applied - applied_when_shown < EVENTS_PER_TAIL_UPDATE) continue;
        show_progress(merge);
        applied_when_shown = applied;
    }
    if (applied > applied_when_shown) show_progress(merge);
}

/* Events that the agent had to drop, and the stamps of the first and the last of them. */
struct loss {
    uint64_t events, first_stamp, last_stamp;
};

static void add_loss(struct loss *sum, struct loss_cell *cell) {
    /* Pairs with the release in the agent's count_loss. */
    uint64_t events = load_acquire(&cell->events);
    if (!events) return;
    uint64_t first = load_relaxed(&cell->first_stamp), last = load_relaxed(&cell->last_stamp);
    sum->events += events;
    if (first < sum->first_stamp) sum->first_stamp = first;
    if (last > sum->last_stamp) sum->last_stamp = last;
}

/* Adds up the losses of all lanes. Call it after reading the heads, so that it includes every loss
 * that came before an event that this pass will apply. */
static struct loss read_loss(struct merge *merge) {
    struct loss sum = {.first_stamp = UINT64_MAX};
    add_loss(&sum, &header_of(merge)->laneless_loss);
    for (uint32_t id = 1; id < merge->lane_count; id++)
        add_loss(&sum, &merge->cursors[id].shared->loss);
    return sum;
}

/* Writes how much each heap holds into the segment. If this daemon is killed, these totals are all
 * that the next one can know of the blocks. */
static void publish_heap_totals(struct merge *merge) {
    for (uint64_t id = 0, count = records_in(merge, TABLE_HEAPS, &merge->heaps); id < count; id++) {
        const struct heap *heap = merge->ledger->heaps[id];
        if (!heap) continue;
        struct heap_record *record = record_at(merge, &merge->heaps, id);
        const struct figures *figures = &heap->figures;
        store_relaxed(&record->held_blocks, figures->live_blocks + figures->unverified_blocks);
        store_relaxed(&record->held_bytes, figures->live_bytes + figures->unverified_bytes);
    }
}

/* Reads the totals that an earlier daemon left with publish_heap_totals. */
static void inherit_heap_totals(struct merge *merge) {
    for (uint64_t id = 0, count = records_in(merge, TABLE_HEAPS, &merge->heaps); id < count; id++) {
        struct heap_record *record = record_at(merge, &merge->heaps, id);
        ledger_inherit(merge->ledger, (uint8_t)id, load_relaxed(&record->held_blocks),
                       load_relaxed(&record->held_bytes));
    }
}

struct pass {
    struct merge *merge;
    uint64_t budget;
};

/* One pass: looks at the lanes twice, notes any new gap in the events, and applies the events. */
static void drain(void *argument) {
    struct pass *pass = argument;
    struct merge *merge = pass->merge;
    uint64_t watermark = 0, began_ns = monotonic_ns(), before = merge->ledger->account.events;
    merge->tournament.count = 0;
    if (find_new_lanes(merge) && find_watermark(merge, &watermark)) queue_lanes(merge);
    struct account *account = &merge->ledger->account;
    merge->ledger->first_skip_stamp = load_relaxed(&header_of(merge)->first_skip_stamp);
    struct loss loss = read_loss(merge);
    uint64_t lost_events = loss.events;
    /* Frees go unseen after __itt_detach, so that makes a gap just as dropped events do. From here
     * on `loss` covers both, and `lost_events` only the dropped events. */
    add_loss(&loss, &header_of(merge)->detachments);
    if (loss.events > account->lost_events + account->detachments) {
        /* No event is missing before the first loss. Apply the events up to there before marking
         * the gap, while they can still show the true peak and real anomalies. */
        if (!account->lost_events && !account->detachments)
            apply_until(merge, loss.first_stamp < watermark ? loss.first_stamp : watermark,
                        UINT64_MAX);
        account->lost_events = lost_events;
        account->detachments = loss.events - lost_events;
        ledger_mark_gap(merge->ledger, loss.last_stamp);
    }
    apply_until(merge, watermark, pass->budget);
    wake_waiting_lanes(merge);
    if (tournament_earliest(&merge->tournament) > watermark)
        store_relaxed(&merge->caught_up_ns, began_ns);
    if (merge->ledger->account.events != before) publish_heap_totals(merge);
    /* Give spare memory of the table of blocks back to the daemon's allowance. */
    if (merge->ledger->blocks.share.taken) blocks_trim(&merge->ledger->blocks);
}

uint64_t merge_drain(struct merge *merge, uint64_t budget) {
    if (!merge->segment || merge->damage) return 0;
    uint64_t before = merge->ledger->account.events;
    run_guarded(merge, drain, &(struct pass){merge, budget});
    spool_flush(merge->trace);
    /* A damaged segment is read no further, so any live block may be freed without our knowing. */
    if (merge->damage) ledger_mark_gap(merge->ledger, 0);
    return merge->ledger->account.events - before;
}

void merge_show_progress(struct merge *merge) {
    if (merge->segment && !merge->damage) guarded(show_progress, merge);
}

/* Tells the agent that a daemon now reads its segment. A lane whose tail is not 0 shows that an
 * earlier daemon took events which this one will never see. */
static void announce_reader(void *argument) {
    struct merge *merge = argument;
    merge->progress = load_relaxed(&header_of(merge)->progress);
    merge->ledger->origin = header_of(merge)->started_stamp;
    find_new_lanes(merge);
    for (uint32_t id = 1; id < merge->lane_count; id++)
        merge->ledger->account.resumed |= merge->cursors[id].tail != 0;
    if (merge->ledger->account.resumed) {
        ledger_mark_gap(merge->ledger, 0);
        inherit_heap_totals(merge);
    }
    store_relaxed(&merge->caught_up_ns, monotonic_ns());
    atomic_store(&header_of(merge)->reader, READER_PRESENT);
}

static void announce_departure(void *argument) {
    atomic_store(&header_of(argument)->reader, READER_GONE);
}

void merge_open(struct merge *merge) { run_guarded(merge, announce_reader, merge); }

void merge_close(struct merge *merge) {
    if (!merge->segment) return;
    guarded(announce_departure, merge);
    munmap(merge->segment, merge->size);
    merge->segment = NULL;
    free(merge->cursors);
    free(merge->entered);
    free(merge->tournament.nodes);
    free(merge->trace);
    ledger_destroy(merge->ledger);
}

struct copy {
    uint64_t *to;
    _Atomic uint64_t *from;
    size_t words;
};

/* Pairs with the agent's release store of a record's first word, which it writes last. */
static void copy_words(void *argument) {
    struct copy *copy = argument;
    for (size_t i = 0; i < copy->words; i++) copy->to[i] = load_acquire(&copy->from[i]);
}

bool merge_copy_words(struct merge *merge, uint64_t *to, uint64_t offset, size_t words) {
    return guarded(copy_words, &(struct copy){to, (void *)(merge->segment + offset), words});
}
