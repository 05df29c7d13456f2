#include "lane.h"

/* Most threads say little, so a lane starts at one page and grows only when it fills. */
static const uint32_t ring_capacities[LANE_RINGS] = {1 << 7, 1 << 10, 1 << 13, 1 << 16};

enum {
    FILLS_PER_GROWTH_ATTEMPT = 4096,
    SHORTEST_NAP_NS = 50 * 1000,
    LONGEST_NAP_NS = 2 * 1000 * 1000,
    PRESENCE_INTERVAL_NS = 100 * 1000 * 1000,
    MOST_UNKNOWN_PRESENCES = 50,
};

/* Pairs with the release store of `tail` in the engine's merge.c: the daemon has finished reading
 * the slots that are now overwritten. */
static uint64_t room(struct lane *lane) {
    uint64_t tail = load_acquire(&lane->shared->tail);
    if (tail < lane->ring_first || tail > lane->head) tail = lane->ring_first;
    lane->free_until = tail + lane->mask + 1;
    return lane->free_until > lane->head ? lane->free_until - lane->head : 0;
}

static bool add_ring(struct lane *lane, struct event *events, uint32_t start) {
    if (!start) return false;
    uint32_t capacity = ring_capacities[lane->rings];
    struct lane_ring *ring = &lane->shared->rings[lane->rings++];
    store_relaxed(&ring->first, lane->head);
    store_relaxed(&ring->start, start);
    /* Pairs with the acquire load of `capacity` in the engine's merge.c. */
    store_release(&ring->capacity, capacity);
    lane->ring = events;
    lane->mask = capacity - 1;
    lane->ring_first = lane->head;
    lane->free_until = lane->head + capacity;
    return true;
}

bool lane_create(struct lane *lane, struct segment *segment) {
    void *events = NULL;
    lane->segment = segment;
    uint32_t start = table_append(segment, TABLE_EVENTS, ring_capacities[0], &events);
    return start && table_append(segment, TABLE_LANES, 1, (void **)&lane->shared) &&
           add_ring(lane, events, start);
}

/* Half of the table is kept for the first rings of threads yet to come. */
static bool grow(struct lane *lane) {
    if (lane->rings == LANE_RINGS) return false;
    if (lane->fills_before_growth) {
        lane->fills_before_growth--;
        return false;
    }
    struct table *table = &lane->segment->tables[TABLE_EVENTS];
    uint32_t capacity = ring_capacities[lane->rings], start = 0;
    void *events = NULL;
    if (load_relaxed(&table->count) + capacity <= table->capacity / 2 &&
        shm_has_spare(capacity * sizeof(struct event)))
        start = table_append(lane->segment, TABLE_EVENTS, capacity, &events);
    if (!start) lane->fills_before_growth = FILLS_PER_GROWTH_ATTEMPT;
    return add_ring(lane, events, start);
}

struct patience {
    uint64_t progress;
    uint64_t deadline_ns;
    unsigned unknown_presences;
};

static struct patience fresh_patience(uint64_t progress) {
    uint64_t span =
        settings.max_wait_ns == WAIT_FOREVER ? PRESENCE_INTERVAL_NS : settings.max_wait_ns;
    return (struct patience){progress, clock_ns(CLOCK_MONOTONIC) + span, 0};
}

static bool has_run_out(struct patience *patience) {
    uint64_t now = clock_ns(CLOCK_MONOTONIC);
    if (now < patience->deadline_ns) return false;
    if (settings.max_wait_ns != WAIT_FOREVER) return true;
    patience->deadline_ns = now + PRESENCE_INTERVAL_NS;
    enum presence presence = shm_daemon_presence();
    return presence == ABSENT ||
           (presence == UNKNOWN && ++patience->unknown_presences > MOST_UNKNOWN_PRESENCES);
}

static bool wait_for_room(struct lane *lane) {
    struct segment *segment = lane->segment;
    struct segment_header *header = segment->header;
    uint64_t progress = load_relaxed(&header->progress);
    /* One thread's wait stands for all: nobody waits again until the daemon has moved. */
    if (settings.max_wait_ns == 0 || load_relaxed(&segment->wait_from_progress) > progress)
        return false;
    bool expected = load_relaxed(&header->reader) != READER_NONE || shm_daemon_presence() != ABSENT;
    struct patience patience = fresh_patience(progress);
    for (long nap = SHORTEST_NAP_NS; expected; nap += nap < LONGEST_NAP_NS ? nap / 2 : 0) {
        if (load_relaxed(&header->reader) == READER_GONE) break;
        sys(nanosleep, &(struct timespec){.tv_nsec = nap}, NULL);
        if (room(lane)) return true;
        progress = load_relaxed(&header->progress);
        if (progress != patience.progress)
            patience = fresh_patience(progress);
        else if (has_run_out(&patience))
            break;
    }
    store_relaxed(&segment->wait_from_progress, progress + 1);
    return false;
}

void count_loss(struct loss_cell *loss) {
    uint64_t stamp = clock_stamp(), none = 0;
    if (!load_relaxed(&loss->first_stamp))
        atomic_compare_exchange_strong(&loss->first_stamp, &none, stamp);
    raise_to(&loss->last_stamp, stamp);
    /* Pairs with the acquire load of `events` in the engine's merge.c: the stamps are no older. */
    atomic_fetch_add_explicit(&loss->events, 1, memory_order_release);
}

bool lane_make_room(struct lane *lane) {
    if (room(lane) || grow(lane) || wait_for_room(lane)) return true;
    count_loss(&lane->shared->loss);
    return false;
}

void lane_offer(struct lane *lane, struct event event) {
    uint64_t half = (lane->mask + 1) / 2;
    if (lane->head + half < lane->free_until || room(lane) > half) lane_write(lane, event);
}
