/* A thread's single-producer queue of events: publishing, growing, waiting and losing. */
#pragma once

#include "segment.h"
#include "stamper.h"

struct lane {
    struct event *ring;
    uint64_t mask;
    uint64_t head;
    /* The head may run up to here without a look at the daemon's tail. */
    uint64_t free_until;
    uint64_t ring_first;
    uint32_t id, rings;
    uint32_t fills_before_growth;
    struct stamper stamper;
    struct lane_record *shared;
    struct segment *segment;
};

bool lane_create(struct lane *lane, struct segment *segment);

/* Grows the lane or waits for the daemon. False if the event is lost, which it then has counted. */
bool lane_make_room(struct lane *lane);
void count_loss(struct loss_cell *loss);

INLINE void prefetch_for_writing(const void *address) {
#ifdef __x86_64__ /* where compilers settle for a shared copy, unless told the processor */
    __asm__("prefetchw %a0" : : "p"(address));
#else
    __builtin_prefetch(address, 1);
#endif
}

INLINE void lane_write(struct lane *lane, struct event event) {
    struct event *slot = &lane->ring[lane->head & lane->mask];
    /* The daemon's core has the lines ahead. */
    prefetch_for_writing(&lane->ring[(lane->head + 8) & lane->mask]);
    /* Field by field: a wide copy of a structure just built stalls on its narrow stores. */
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

/* For events that a cell backs up. They use only the emptier half of the lane and never wait, so
 * that they cannot cause a gap in the heap. */
void lane_offer(struct lane *lane, struct event event);
