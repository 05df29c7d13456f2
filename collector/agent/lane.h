/* A thread's single-producer queue of events: publishing, growing, waiting and losing. */
#pragma once

#include "clock.h"
#include "segment.h"

struct lane {
    struct event *ring;
    uint64_t mask;
    uint64_t head;
    /* The head may run up to here without a look at the daemon's tail. */
    uint64_t free_until;
    uint64_t ring_first;
    uint32_t id, rings;
    uint32_t fills_before_growth;
    /* Of its latest event. */
    uint64_t stamp;
    uint16_t cpu;
    struct lane_record *shared;
    struct segment *segment;
};

bool lane_create(struct lane *lane, struct segment *segment);

/* Grows the lane or waits for the daemon. False if the event is lost, which it then has counted. */
bool lane_make_room(struct lane *lane);
void count_loss(struct loss_cell *loss);

/* No move to another CPU is this quick. */
enum { TICKS_ON_ONE_CPU = 4096 };

/* The fence in a stamp orders it after other lanes' events, and doubles its cost. While there is no
 * other lane, it is needed only after a pause, to learn the CPU. */
INLINE void lane_take_stamp(struct lane *lane) {
#ifdef __x86_64__
    /* Record 0 is no lane. A thread that saw another's event would by now see its lane counted:
     * x86-64 keeps loads in order. */
    atomic_signal_fence(memory_order_seq_cst);
    if (likely(stamp_clock == STAMP_TSC) &&
        load_relaxed(&lane->segment->tables[TABLE_LANES].count) == 2) {
        uint64_t stamp = __builtin_ia32_rdtsc();
        bool is_good = stamp - lane->stamp - 1 < TICKS_ON_ONE_CPU;
        lane->stamp = likely(is_good) ? stamp : clock_stamp_on(&lane->cpu);
        return;
    }
#endif
    lane->stamp = clock_stamp_on(&lane->cpu);
}

INLINE void lane_write(struct lane *lane, struct event event) {
    struct event *slot = &lane->ring[lane->head & lane->mask];
    /* The daemon's core has the lines ahead. */
    __builtin_prefetch(&lane->ring[(lane->head + 8) & lane->mask], 1);
    /* Field by field: a wide copy of a structure just built stalls on its narrow stores. */
    slot->address = event.address;
    slot->value = event.value;
    slot->site = event.site;
    slot->heap = event.heap;
    slot->kind = event.kind;
    lane_take_stamp(lane);
    slot->stamp = lane->stamp;
    slot->cpu = lane->cpu;
    /* Pairs with the acquire load of `head` in the engine's merge.c: the event, and the records
     * that it refers to, are complete. */
    store_release(&lane->shared->head, ++lane->head);
    clock_pass(lane->stamp);
}

INLINE void lane_publish(struct lane *lane, struct event event) {
    if (likely(lane->head < lane->free_until) || lane_make_room(lane)) lane_write(lane, event);
}

/* For events that a cell backs up. They use only the emptier half of the lane and never wait, so
 * that they cannot cause a gap in the heap. */
void lane_offer(struct lane *lane, struct event event);
