/* Creates a lane, and deals with a full one. lane.h explains the protocol. */
#include "lane.h"

#include <linux/futex.h>

/* Most threads make few events, so a lane starts with a ring of one page and grows only when it
 * fills. */
static const uint32_t ring_capacities[LANE_RINGS] = {1 << 7, 1 << 10, 1 << 13, 1 << 16};

enum {
    FILLS_PER_GROWTH_ATTEMPT = 4096,
    LONGEST_SLEEP_NS = 100 * 1000 * 1000,
    MOST_UNKNOWN_PRESENCES = 50,
};

/* Returns how many events fit in the ring now. A `tail` outside the current ring means that the
 * daemon has not got that far, or that the word is damaged.
 *
 * The load pairs with the release store of `tail` in the engine's merge.c: the daemon has
 * finished reading the slots that will now be overwritten. */
static uint64_t room(struct lane *lane) {
    uint64_t tail = load_acquire(&lane->shared->tail);
    if (tail < lane->ring_first || tail > lane->head) tail = lane->ring_first;
    lane->free_until = tail + lane->mask + 1;
    return lane->free_until > lane->head ? lane->free_until - lane->head : 0;
}

/* Makes `events` the lane's current ring. `start` is its index in the segment's table of events, or
 * 0 if the table had no room for it. */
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
    lane->segment = segment;
    if (!lane->id) lane->id = table_append(segment, TABLE_LANES, 1, (void **)&lane->shared);
    if (!lane->id || lane->rings) return lane->id;
    void *events = NULL;
    uint32_t start = table_append(segment, TABLE_EVENTS, ring_capacities[0], &events);
    return add_ring(lane, events, start);
}

/* Moves the lane on to the next larger ring. After a refusal, the lane must fill many times
 * before it asks again, since asking costs a system call. */
static bool grow(struct lane *lane) {
    if (lane->rings == LANE_RINGS) return false;
    if (lane->fills_before_growth) {
        lane->fills_before_growth--;
        return false;
    }
    uint32_t capacity = ring_capacities[lane->rings], start = 0;
    void *events = NULL;
    if (table_reserve_if_spare(lane->segment, TABLE_EVENTS, capacity * sizeof(struct event)))
        start = table_append(lane->segment, TABLE_EVENTS, capacity, &events);
    else
        add_relaxed(&lane->segment->header->refused_memory, 1);
    if (!start) lane->fills_before_growth = FILLS_PER_GROWTH_ATTEMPT;
    return add_ring(lane, events, start);
}

/* Sleeps until the daemon has read from the lane, or for `most_ns`. Thousands of threads that
 * polled instead would leave the daemon no processor to read with. The daemon looks at `waiting`
 * in every pass, so if one pass misses the wake-up, the next sends it. */
static void sleep_until_woken(struct lane *lane, uint64_t most_ns) {
    struct timespec timeout = {.tv_nsec =
                                   most_ns < LONGEST_SLEEP_NS ? (long)most_ns : LONGEST_SLEEP_NS};
    store_relaxed(&lane->shared->waiting, 1);
    if (sys(futex, &lane->shared->waiting, FUTEX_WAIT, 1, &timeout) != -EPERM) return;
    /* A seccomp filter forbids sleeping, so the thread can only spin. */
    uint64_t deadline = clock_ns(CLOCK_MONOTONIC) + (uint64_t)timeout.tv_nsec;
    while (load_relaxed(&lane->shared->waiting) && clock_ns(CLOCK_MONOTONIC) < deadline) {}
}

/* Whether the daemon still holds the lock on its file in /dev/shm. A confined process, such as one
 * under a seccomp filter, may be unable to test that. It then answers yes, up to
 * MOST_UNKNOWN_PRESENCES times. */
static bool daemon_still_lives(unsigned *unknown_presences) {
    enum presence presence = shm_daemon_presence();
    return presence == UNKNOWN ? ++*unknown_presences <= MOST_UNKNOWN_PRESENCES
                               : presence == PRESENT;
}

/* Waits for room for as long as the daemon keeps making `progress`, on any lane. Returns false
 * once it has made none for `settings.max_wait_ns`, or has gone. */
static bool wait_while_daemon_works(struct lane *lane, uint64_t *progress) {
    struct segment_header *header = lane->segment->header;
    uint64_t now = clock_ns(CLOCK_MONOTONIC), stalled_since = now;
    unsigned unknown_presences = 0;
    while (load_relaxed(&header->reader) != READER_GONE &&
           now - stalled_since < settings.max_wait_ns) {
        uint64_t before = now, earlier_progress = *progress;
        sleep_until_woken(lane, settings.max_wait_ns - (now - stalled_since));
        if (room(lane)) return true;
        *progress = load_relaxed(&header->progress);
        now = clock_ns(CLOCK_MONOTONIC);
        if (*progress != earlier_progress)
            /* `progress` is the time of the daemon's last work. It is used only if it is
             * plausible, since the daemon may be in another time namespace. */
            stalled_since = *progress >= before && *progress <= now ? *progress : now;
        else if (settings.max_wait_ns == WAIT_FOREVER && !daemon_still_lives(&unknown_presences))
            break;
    }
    return false;
}

static bool wait_for_room(struct lane *lane) {
    struct segment *segment = lane->segment;
    uint64_t progress = load_relaxed(&segment->header->progress);
    /* Once one thread has waited in vain, no thread waits again until the daemon has made
     * progress. So a stopped daemon delays the process only once. */
    if (settings.max_wait_ns == 0 || load_relaxed(&segment->wait_from_progress) > progress)
        return false;
    /* Waiting makes sense only if a daemon has opened this segment, or one may be about to. */
    bool daemon_is_expected =
        load_relaxed(&segment->header->reader) != READER_NONE || shm_daemon_presence() != ABSENT;
    if (daemon_is_expected && wait_while_daemon_works(lane, &progress)) return true;
    store_relaxed(&segment->wait_from_progress, progress + 1);
    return false;
}

void count_loss(struct loss_cell *loss) {
    uint64_t stamp = clock_stamp(), none = 0;
    if (!load_relaxed(&loss->first_stamp))
        atomic_compare_exchange_strong(&loss->first_stamp, &none, stamp);
    raise_to(&loss->last_stamp, stamp);
    /* Pairs with the acquire load of `events` in the engine's merge.c: a daemon that sees this
     * count also sees the stamps above. */
    atomic_fetch_add_explicit(&loss->events, 1, memory_order_release);
}

bool lane_make_room(struct lane *lane) {
    /* In sampled mode the live blocks are in the segment, and a dropped event loses none of
     * them. So the thread waits only if a timeline is being made. */
    bool may_wait = !settings.sample_bytes || settings.traces;
    if (room(lane) || grow(lane) || (may_wait && wait_for_room(lane))) return true;
    count_loss(&lane->shared->loss);
    return false;
}

void lane_offer(struct lane *lane, struct event event) {
    uint64_t half = (lane->mask + 1) / 2;
    if (lane->head + half < lane->free_until || room(lane) > half) lane_write(lane, event);
}
