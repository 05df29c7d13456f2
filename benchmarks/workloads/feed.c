/* Writes allocations and frees into a segment's lanes, as a target's threads would. engine.py loads
 * it as a library, and times the engine on those events. */
#include <stdlib.h>

#include "../../collector/layout.h"

enum { SITES = 256 };

static struct lane_record *lanes;
static struct event *events;
static uint64_t lane_count, capacity, live, filled, stamp, random_bits = 88172645463325252ULL;

void start(char *segment, uint64_t lanes_wanted, uint64_t ring_capacity, uint64_t live_blocks) {
    struct table_header *tables = ((struct segment_header *)segment)->tables;
    lanes = (struct lane_record *)(segment + tables[TABLE_LANES].offset) + 1;
    events = (struct event *)(segment + tables[TABLE_EVENTS].offset);
    lane_count = lanes_wanted, capacity = ring_capacity, live = live_blocks, filled = 0;
    for (uint64_t lane = 0; lane < lane_count; lane++)
        lanes[lane].rings[0].start = lane * capacity, lanes[lane].rings[0].capacity = capacity;
}

static void publish(uint64_t lane, enum event_kind kind, uint64_t block, uint64_t bits) {
    uint64_t head = atomic_load_explicit(&lanes[lane].head, memory_order_relaxed);
    events[lane * capacity + head % capacity] = (struct event){stamp += 50,
                                                               0x7f0000000000 + 64 * block,
                                                               16 + 16 * (bits % 16),
                                                               1 + (bits >> 4) % SITES,
                                                               0,
                                                               MALLOC_HEAP,
                                                               kind};
    atomic_store_explicit(&lanes[lane].head, head + 1, memory_order_release);
}

/* Fills about half of every lane. Once the wanted number of blocks is live, each step frees a
 * random block and allocates it again, on a random lane. That is the worst case both for the table
 * of blocks and for the merge. */
void feed(void) {
    for (uint64_t step = 0; step < lane_count * capacity / 4; step++) {
        random_bits ^= random_bits << 13, random_bits ^= random_bits >> 7,
            random_bits ^= random_bits << 17;
        uint64_t lane = (random_bits >> 12) % lane_count, block = (random_bits >> 24) % live;
        if (filled < live)
            block = filled++;
        else
            publish(lane, EVENT_FREE, block, 0);
        publish(lane, EVENT_ALLOCATE, block, random_bits);
    }
}
