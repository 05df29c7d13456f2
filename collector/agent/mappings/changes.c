#include "changes.h"

#include "../clock.h"
#include "../session.h"
#include "ranges.h"

enum {
    /* So many pile up only if the thread that applies them never comes back. */
    MOST_CHANGES = 1 << 18,
    /* After so many batches of other threads' changes, a thread leaves the rest to the next one. */
    MOST_BATCHES = 64,
    /* A change's address has 48 bits, of which the lowest 4 are zero. */
    ALIGNMENT_BITS = 4,
    ADDRESS_BITS = 48 - ALIGNMENT_BITS,
};

static struct range_change *first_spare(uint64_t list) {
    return (struct range_change *)((list & ((1ULL << ADDRESS_BITS) - 1)) << ALIGNMENT_BITS);
}

/* The count makes an exchange fail if the list has changed and has the same first item again. */
static uint64_t with_first_spare(uint64_t list, const struct range_change *first) {
    return ((list >> ADDRESS_BITS) + 1) << ADDRESS_BITS | (uintptr_t)first >> ALIGNMENT_BITS;
}

static void give_back(struct mappings *mappings, struct range_change *change) {
    uint64_t list = load_relaxed(&mappings->spare_changes);
    do {
        store_relaxed(&change->next, first_spare(list));
    } while (!atomic_compare_exchange_weak(&mappings->spare_changes, &list,
                                           with_first_spare(list, change)));
}

static struct range_change *take_spare(struct mappings *mappings) {
    /* Pairs with the exchange in give_back: the change is no longer being read. */
    uint64_t list = load_acquire(&mappings->spare_changes);
    for (struct range_change *first; (first = first_spare(list));)
        if (atomic_compare_exchange_weak(&mappings->spare_changes, &list,
                                         with_first_spare(list, load_relaxed(&first->next))))
            return first;
    return NULL;
}

static void apply_queued(struct session *session) {
    struct mappings *mappings = &session->mappings;
    /* The queue is linked from the newest change to the oldest, so it is turned round. */
    struct range_change *oldest = NULL, *next;
    for (struct range_change *change = atomic_exchange(&mappings->newest_change, NULL); change;
         change = next) {
        next = load_relaxed(&change->next);
        store_relaxed(&change->next, oldest);
        oldest = change;
    }
    for (struct range_change *change = oldest; change; change = next) {
        next = load_relaxed(&change->next);
        ranges_apply(session, change);
        give_back(mappings, change);
    }
}

/* All the accesses here are sequentially consistent. A thread queues its change and then tests the
 * flag, while the one that has the flag clears it and then tests the queue. So one of the two sees
 * the other's store, and no change is left behind. */
static void apply_unless_another_does(struct session *session) {
    struct mappings *mappings = &session->mappings;
    for (int batch = 0; batch < MOST_BATCHES; batch++) {
        if (atomic_exchange(&mappings->is_being_changed, true)) return;
        /* Read first, so that all that was queued before the missed change is forgotten too. */
        bool has_missed = atomic_exchange(&mappings->has_missed_a_change, false);
        apply_queued(session);
        atomic_store(&session->segment.header->ranges_waiting_stamp, 0);
        if (has_missed) ranges_forget_blocks(session);
        atomic_store(&mappings->is_being_changed, false);
        if (!atomic_load(&mappings->newest_change) && !atomic_load(&mappings->has_missed_a_change))
            return;
    }
}

struct range_change *change_take(struct session *session) {
    struct mappings *mappings = &session->mappings;
    struct range_change *change = take_spare(mappings);
    if (!change && load_relaxed(&mappings->change_count) < MOST_CHANGES &&
        (change = arena_take(&session->arena, sizeof *change)))
        add_relaxed(&mappings->change_count, 1);
    if (change) {
        change->earlier_use = (struct range_use){0};
        return change;
    }
    table_refuse(&session->segment, TABLE_RANGES);
    atomic_store(&mappings->has_missed_a_change, true);
    apply_unless_another_does(session);
    return NULL;
}

void change_submit(struct session *session, struct range_change *change) {
    /* Set before the change is queued, so that whoever applies the change clears it afterwards. */
    _Atomic uint64_t *waiting = &session->segment.header->ranges_waiting_stamp;
    if (!atomic_load(waiting)) atomic_store(waiting, clock_stamp());
    struct range_change *newest = load_relaxed(&session->mappings.newest_change);
    do {
        store_relaxed(&change->next, newest);
    } while (!atomic_compare_exchange_weak(&session->mappings.newest_change, &newest, change));
    apply_unless_another_does(session);
}

void change_range(struct session *session, enum change_kind kind, uintptr_t start, uintptr_t end,
                  struct range_use use) {
    struct range_change *change = change_take(session);
    if (!change) return;
    change->kind = kind;
    change->start = start;
    change->end = end;
    change->use = use;
    change_submit(session, change);
}
