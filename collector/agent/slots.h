/* A bounded, lock-free map from a hash to a few words, for entries that come and go.
 *
 * A key has a window of slots in each of a few levels, which are made as they are needed. Lookups
 * read whole windows, so a removal leaves no tombstone. One key may be there several times. */
#pragma once

#include "arena.h"

enum { SLOT_LEVELS = 4 };

struct slots {
    _Atomic(_Atomic uint64_t *) levels[SLOT_LEVELS];
};

/* A table with what all its users must agree on. */
struct slots_use {
    struct slots *slots;
    struct arena *arena;
    size_t value_size; /* whole words */
};

/* A key's lowest bits are a tag, which a lookup may ignore. */
enum { SLOT_TAG_BITS = 14 };
enum slot_match { ANY_TAG, SAME_TAG };

static inline uint64_t slot_key(uint64_t hash, uint32_t tag) {
    return (hash | 1) << SLOT_TAG_BITS | tag;
}

/* False if there was no room. Then `value` is what had to go: some earlier entry, or itself. */
bool slots_put(struct slots_use use, uint64_t key, void *value);
bool slots_take(struct slots_use use, uint64_t key, enum slot_match match, void *value);
bool slots_peek(struct slots_use use, uint64_t key, void *value);
