/* A lock-free map from a 64-bit hash to a word, to which entries can only be added.
 *
 * The hash's top bits pick one of a fixed number of roots. Below each root is a binary trie over
 * the remaining bits, so the map never has to be resized. The hash alone identifies an entry: among
 * a million keys, the odds that any two have the same hash are 1 in 37 million. */
#pragma once

#include "arena.h"

enum { INDEX_ROOT_BITS = 12 };

struct index_node {
    uint64_t key;
    uintptr_t value;
    _Atomic(struct index_node *) children[2];
};

/* The place of a pointer to a node: a root, or one of a node's children. */
typedef _Atomic(struct index_node *) index_link;

/* All zeros is an empty index. The roots are made when the first entry is added, since most
 * processes leave most of their indexes empty. */
struct index {
    _Atomic(index_link *) roots;
};

/* Follows `key` to its node, or else returns NULL. `link` becomes the place where it belongs. */
INLINE struct index_node *index_descend(index_link *roots, uint64_t key, index_link **link) {
    *link = &roots[key >> (64 - INDEX_ROOT_BITS)];
    for (uint64_t path = key << INDEX_ROOT_BITS;; path <<= 1) {
        /* Pairs with the exchange in index_add: the node and what it points to are complete. */
        struct index_node *node = load_acquire(*link);
        if (!node || node->key == key) return node;
        *link = &node->children[path >> 63];
    }
}

/* Returns the key's value, or 0 if it has none. */
INLINE uintptr_t index_find(struct index *index, uint64_t key) {
    /* Pairs with the exchange in index_roots. */
    index_link *roots = load_acquire(&index->roots), *link;
    struct index_node *node = likely(roots) ? index_descend(roots, key, &link) : NULL;
    return node ? node->value : 0;
}

static inline index_link *index_roots(struct index *index, struct arena *arena) {
    /* Pairs with the exchange below. */
    index_link *roots = load_acquire(&index->roots), *fresh;
    if (!roots && (fresh = arena_take(arena, sizeof *fresh << INDEX_ROOT_BITS)) &&
        atomic_compare_exchange_strong(&index->roots, &roots, fresh))
        return fresh;
    return roots;
}

/* Gives the key a value, unless another thread has done so first. Returns the value that the key
 * has from now on, or 0 if the arena is full. */
static inline uintptr_t index_add(struct index *index, struct arena *arena, uint64_t key,
                                  uintptr_t value) {
    index_link *roots = index_roots(index, arena), *link;
    struct index_node *fresh = roots ? arena_take(arena, sizeof *fresh) : NULL;
    if (!fresh) return 0;
    fresh->key = key;
    fresh->value = value;
    for (;;) {
        struct index_node *node = index_descend(roots, key, &link);
        if (node) return node->value;
        if (atomic_compare_exchange_strong(link, &node, fresh)) return value;
    }
}

/* For an index whose values point to objects. Returns the key's object, which is `size` zero bytes
 * if the key is new. Returns NULL if the arena is full. */
static inline void *index_intern(struct index *index, struct arena *arena, uint64_t key,
                                 size_t size) {
    void *object = (void *)index_find(index, key);
    if (object || !(object = arena_take(arena, size))) return object;
    return (void *)index_add(index, arena, key, (uintptr_t)object);
}
