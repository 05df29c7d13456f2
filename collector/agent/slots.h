/* A bounded, lock-free map from a hash to a few words, for entries that are added and later
 * removed, such as open spans. (An index, in index.h, cannot remove.)
 *
 * The map has a few levels, each larger than the last and made only when it is needed. In each
 * level, a key's hash picks a window of neighbouring slots, and an entry goes into the first
 * window that has a free one. A lookup reads the whole of each window, so a removal can simply
 * empty the slot. One key may be there several times. */
#pragma once

#include "arena.h"

enum { SLOT_LEVELS = 4 };

struct slots {
    _Atomic(_Atomic uint64_t *) levels[SLOT_LEVELS];
};

/* A map, with the parameters on which all its users must agree. */
struct slots_use {
    struct slots *slots;
    struct arena *arena;
    size_t value_size; /* a multiple of 8 */
};

/* A key's lowest bits are a tag, which a lookup may ignore. */
enum { SLOT_TAG_BITS = 14 };
enum slot_match { ANY_TAG, SAME_TAG };

static inline uint64_t slot_key(uint64_t hash, uint32_t tag) {
    return (hash | 1) << SLOT_TAG_BITS | tag;
}

/* Adds an entry. If there is no room, it returns false, and `value` then holds the entry that
 * was given up: either an earlier one, or the new one itself. */
bool slots_put(struct slots_use use, uint64_t key, void *value);
/* Removes an entry with this key and copies it to `value`. Returns false if there is none. */
bool slots_take(struct slots_use use, uint64_t key, enum slot_match match, void *value);
/* Copies an entry with this key and any tag to `value`. Returns false if there is none. */
bool slots_peek(struct slots_use use, uint64_t key, void *value);
