/* An insert-only, lock-free map from a 64-bit hash to a word.
 *
 * Each root slot holds a binary trie over the hash's remaining bits, so the map never has to be
 * resized. The hash is the identity: among a million keys, two collide with odds of 1 in 37
 * million. */
#pragma once

#include "arena.h"

enum { INDEX_ROOT_BITS = 12 };

struct index_node {
    uint64_t key;
    uintptr_t value;
    _Atomic(struct index_node *) children[2];
};

struct index {
    _Atomic(struct index_node *) roots[1 << INDEX_ROOT_BITS];
};

/* Follows `key` to its node, or to the empty slot where that belongs. */
INLINE struct index_node *index_descend(struct index *index, uint64_t key,
                                        _Atomic(struct index_node *) **slot) {
    *slot = &index->roots[key >> (64 - INDEX_ROOT_BITS)];
    for (uint64_t path = key << INDEX_ROOT_BITS;; path <<= 1) {
        /* Pairs with the exchange in index_add: the node and what it points to are complete. */
        struct index_node *node = load_acquire(*slot);
        if (!node || node->key == key) return node;
        *slot = &node->children[path >> 63];
    }
}

/* The key's value, or 0. */
INLINE uintptr_t index_find(struct index *index, uint64_t key) {
    _Atomic(struct index_node *) *slot;
    struct index_node *node = index_descend(index, key, &slot);
    return node ? node->value : 0;
}

/* Returns the value that the key has from now on: another thread's if that came first, or 0 if
 * the arena is full. */
static inline uintptr_t index_add(struct index *index, struct arena *arena, uint64_t key,
                                  uintptr_t value) {
    struct index_node *fresh = arena_take(arena, sizeof *fresh);
    if (!fresh) return 0;
    fresh->key = key;
    fresh->value = value;
    for (;;) {
        _Atomic(struct index_node *) *slot;
        struct index_node *node = index_descend(index, key, &slot);
        if (node) return node->value;
        if (atomic_compare_exchange_strong(slot, &node, fresh)) return value;
    }
}

/* The key's object, made of `size` zero bytes if it is new; NULL if the arena is full. */
static inline void *index_intern(struct index *index, struct arena *arena, uint64_t key,
                                 size_t size) {
    void *object = (void *)index_find(index, key);
    if (object || !(object = arena_take(arena, size))) return object;
    return (void *)index_add(index, arena, key, (uintptr_t)object);
}
