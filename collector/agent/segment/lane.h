/* A lane is the queue through which one thread sends events to the daemon.
 *
 * The events lie in a ring buffer in the segment, the memory shared with the daemon. The thread
 * counts the events that it has written in `head`, and the daemon those that it has read in `tail`.
 * Both only rise, and event n lies at n modulo the ring's capacity. The thread fills a slot and
 * then raises `head`, so the daemon never sees half an event. The daemon raises `tail` only after
 * reading, so the thread never overwrites an unread one. Each word has one writer, so neither side
 * takes a lock.
 *
 * When the ring is full, the thread tries three things in turn. It moves on to a larger ring,
 * and the daemon follows once it has emptied the old one. It waits for the daemon, in exact mode or
 * while a timeline is being recorded. Last, it drops the event, and counts the loss.
 * tests/models/lane.pml checks this protocol. */
#pragma once

#include "segment.h"
#include "stamper.h"

/* The thread's private side of a lane. `shared` is the part in the segment. */
struct lane {
    struct event *ring; /* the current ring */
    uint64_t mask;      /* its capacity less one */
    uint64_t head;
    /* There is known to be room until `head` reaches this, so `tail` need not be read before
     * then. */
    uint64_t free_until;
    /* The number of the first event in the current ring. */
    uint64_t ring_first;
    /* The index of `shared` in the segment's table of lanes, and how many rings the lane has. */
    uint32_t id, rings;
    /* After a larger ring was refused: how often the lane must fill before it asks again. */
    uint32_t fills_before_growth;
    struct stamper stamper;
    struct lane_record *shared;
    struct segment *segment;
};

/* Gives a zeroed lane its record and its first ring. If it returns false, a later call keeps
 * what this one got. */
bool lane_create(struct lane *lane, struct segment *segment);

/* Makes room for one event, by growing the lane or waiting for the daemon. Returns false if the
 * event must be dropped, and counts that loss. */
bool lane_make_room(struct lane *lane);

/* Counts one dropped event, and keeps the stamps of the first and the last such event. */
void count_loss(struct loss_cell *loss);

INLINE void prefetch_for_writing(const void *address) {
#ifdef __x86_64__ /* where __builtin_prefetch would only fetch for reading */
    __asm__("prefetchw %a0" : : "p"(address));
#else
    __builtin_prefetch(address, 1);
#endif
}

/* Stamps and publishes an event. The lane must have room. */
INLINE void lane_write(struct lane *lane, struct event event) {
    struct event *slot = &lane->ring[lane->head & lane->mask];
    /* The daemon read the slots ahead on another core, so their cache lines have to be fetched
     * back. */
    prefetch_for_writing(&lane->ring[(lane->head + 8) & lane->mask]);
    /* The fields are copied one by one. A wide load of a structure that was just built from
     * narrow stores would stall the processor. */
    slot->address = event.address;
    slot->value = event.value;
    slot->site = event.site;
    slot->heap = event.heap;
    slot->kind = event.kind;
    uint64_t stamp = slot->stamp = stamper_take(&lane->stamper, &lane->segment->sole_writer);
    slot->cpu = lane->stamper.cpu;
    /* Pairs with the acquire load of `head` in the engine's merge.c: the event, and the records
     * that it refers to, are complete. */
    store_release(&lane->shared->head, ++lane->head);
    clock_pass(stamp);
}

INLINE void lane_publish(struct lane *lane, struct event event) {
    if (likely(lane->head < lane->free_until) || lane_make_room(lane)) lane_write(lane, event);
}

/* Publishes an event that is safe to drop, such as a counter's new value: the daemon can also read
 * the same fact from the segment's tables. It never waits, and writes only while the lane is less
 * than half full, so it cannot crowd out a heap event. */
void lane_offer(struct lane *lane, struct event event);
