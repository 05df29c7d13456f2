/* The table of the methods that a program has reported through Intel's JIT API. The library
 * itt_jit_profiler.so writes it (collector/jit_profiler.c), and the agent reads it (jit_lookup.h).
 *
 * A method consists of regions of code. Each region has a slot, and slots come in groups, so that a
 * search can skip a group by its bounds. A JIT may go on making methods for ever, so the slot of a
 * region that is gone is used again. Nothing here takes a lock: a reader pins a slot, and a writer
 * takes only a slot that nobody has pinned. */
#pragma once

#include "../base.h"

#define JIT_LIBRARY "itt_jit_profiler.so"
/* The function that returns the table. `attach` may bring a newer agent than the library, so any
 * change to these structures needs a new number. */
#define JIT_TABLE_FUNCTION itt_collector_jit_table_1

enum { JIT_GROUPS = 256, JIT_GROUP_SLOTS = 256 };

/* A region of the first kind is all of a method or a part of it. The others lie inside such a one:
 * code that was inlined into it, or that has been changed since. */
enum region_kind { REGION_OF_METHOD, REGION_INLINED, REGION_UPDATED };

/* The low bits of a slot's state count its pins. A slot whose state is 0 is free. */
enum { SLOT_LIVE = 1 << 30, SLOT_BEING_WRITTEN = 1 << 29 };

/* Intel's layout. The line applies to the code before `end_offset`, back to the entry before. */
struct jit_line {
    uint32_t end_offset, line;
};

struct jit_region {
    _Atomic uint32_t state;
    _Atomic bool was_on_stack; /* the agent sets it, and the region is then the last to make way */
    enum region_kind kind;
    uint32_t parent_id; /* of the method into which it was inlined */
    uint32_t line_count, capacity;
    uint64_t serial; /* a later region has a higher one */
    /* The table of lines starts a buffer of `capacity` bytes, and the two texts follow it. */
    struct jit_line *lines;
    const char *name, *file;
};

/* All values that a group has ever held lie within its bounds. The lower one is stored inverted, so
 * that both only rise, and zeros are the bounds of nothing. */
struct jit_bounds {
    _Atomic uint64_t inverted_lowest, highest;
};

struct jit_group {
    struct jit_bounds address_bounds, id_bounds;
    _Atomic uint32_t live_count;
    /* These are apart from the regions, so that a search reads little memory. What it finds counts
     * only if it is still there once the slot is pinned. */
    struct jit_range {
        _Atomic uint64_t start, end;
    } ranges[JIT_GROUP_SLOTS];
    _Atomic uint32_t ids[JIT_GROUP_SLOTS];
    struct jit_region regions[JIT_GROUP_SLOTS];
};

struct jit_table {
    _Atomic uint64_t changes;
    _Atomic(struct jit_group *) groups[JIT_GROUPS]; /* they are made in order */
};

/* A pinned slot. */
struct jit_slot {
    struct jit_group *group;
    struct jit_region *region;
    uint64_t start, end;
    uint32_t id;
};

/* A search for the live regions with an id or, if that is 0, for those that overlap a range. */
struct jit_search {
    struct jit_table *table;
    uint32_t id;
    uint64_t start, end;
    uint32_t next; /* the number of the next slot */
};

/* Pairs with the exchange that takes a free slot, which then comes after all reading of it. */
static inline void jit_unpin(const struct jit_slot *slot) {
    atomic_fetch_sub(&slot->region->state, 1);
}

static inline bool jit_is_sought(const struct jit_search *search, struct jit_group *group,
                                 uint32_t index) {
    return search->id ? load_relaxed(&group->ids[index]) == search->id
                      : load_relaxed(&group->ranges[index].start) < search->end &&
                            load_relaxed(&group->ranges[index].end) > search->start;
}

static inline bool jit_may_hold(const struct jit_search *search, struct jit_group *group) {
    struct jit_bounds *bounds = search->id ? &group->id_bounds : &group->address_bounds;
    uint64_t first = search->id ?: search->start, last = search->id ?: search->end - 1;
    return ~load_relaxed(&bounds->inverted_lowest) <= last &&
           load_relaxed(&bounds->highest) >= first;
}

static inline bool jit_pin(struct jit_region *region) {
    uint32_t state = load_relaxed(&region->state);
    /* Pairs with the release store that makes the slot live. */
    while (state & SLOT_LIVE)
        if (atomic_compare_exchange_weak(&region->state, &state, state + 1)) return true;
    return false;
}

/* Finds and pins the search's next slot, which the caller must unpin. False at the end. */
static inline bool jit_find_next(struct jit_search *search, struct jit_slot *slot) {
    for (uint32_t number = search->next / JIT_GROUP_SLOTS, index = search->next % JIT_GROUP_SLOTS;
         number < JIT_GROUPS; number++, index = 0) {
        /* Pairs with the exchange that adds the group. */
        struct jit_group *group = load_acquire(&search->table->groups[number]);
        if (!group) break;
        if (!jit_may_hold(search, group)) continue;
        for (const struct jit_search sought = *search; index < JIT_GROUP_SLOTS; index++) {
            if (!jit_is_sought(&sought, group, index) || !jit_pin(&group->regions[index])) continue;
            *slot = (struct jit_slot){
                group, &group->regions[index], load_relaxed(&group->ranges[index].start),
                load_relaxed(&group->ranges[index].end), load_relaxed(&group->ids[index])};
            search->next = number * JIT_GROUP_SLOTS + index + 1;
            if (jit_is_sought(&sought, group, index)) return true;
            jit_unpin(slot);
        }
    }
    return false;
}
