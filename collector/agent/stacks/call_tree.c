#include "call_tree.h"

/* Returns the callee of `outer` at `location`, or 0. `link` becomes the place that holds its id, or
 * would hold it. */
INLINE uint32_t find_callee(struct call_tree *tree, uint32_t outer, uint32_t location,
                            _Atomic uint32_t **link) {
    *link = &call_tree_node(tree, outer)->first_callee;
    for (uint32_t bits = location;; bits >>= 1) {
        /* Pairs with the exchange in call_tree_add: the node and its record are complete. */
        uint32_t frame = load_acquire(*link);
        struct call_node *node = call_tree_node(tree, frame);
        if (!frame || node->location == location) return frame;
        *link = &node->siblings[bits & 1];
    }
}

uint32_t call_tree_find(struct call_tree *tree, uint32_t outer, struct call_path *path,
                        uint32_t found) {
    _Atomic uint32_t *link;
    if (found) outer = path->frames[found - 1];
    while (found < path->length &&
           (outer = find_callee(tree, outer, path->locations[found], &link)))
        path->frames[found++] = outer;
    return found;
}

static bool make_chunk_for(struct call_tree *tree, struct arena *arena, uint32_t frame) {
    _Atomic(struct call_node *) *place = &tree->chunks[frame / CALL_NODES_PER_CHUNK];
    /* Pairs with the exchange below, in another thread: the chunk is mapped. */
    struct call_node *chunk = load_acquire(place), *fresh;
    if (chunk) return true;
    if (!(fresh = arena_take(arena, CALL_NODES_PER_CHUNK * sizeof *fresh))) return false;
    atomic_compare_exchange_strong(place, &chunk, fresh);
    return true;
}

/* Makes the path's frames from number `found` on, as a chain that nothing leads to yet. */
static bool make_chain(struct call_tree *tree, struct segment *segment, struct arena *arena,
                       uint32_t outer, struct call_path *path, uint32_t found) {
    _Static_assert((int)MAX_STACK_DEPTH <= (int)CALL_NODES_PER_CHUNK, "a chain spans two chunks");
    uint32_t count = path->length - found;
    struct frame_record *record;
    uint32_t frame = table_append(segment, TABLE_FRAMES, count, (void **)&record);
    if (!frame || !make_chunk_for(tree, arena, frame) ||
        !make_chunk_for(tree, arena, frame + count - 1))
        return false;
    for (uint32_t i = found; i < path->length; i++, outer = frame++) {
        *record++ = (struct frame_record){outer, path->locations[i]};
        struct call_node *node = call_tree_node(tree, frame);
        node->location = path->locations[i];
        store_relaxed(&node->first_callee, i + 1 < path->length ? frame + 1 : 0);
        path->frames[i] = frame;
    }
    return true;
}

bool call_tree_add(struct call_tree *tree, struct segment *segment, struct arena *arena,
                   uint32_t outer, struct call_path *path, uint32_t found) {
    while (found < path->length) {
        uint32_t caller = found ? path->frames[found - 1] : outer;
        if (!make_chain(tree, segment, arena, caller, path, found)) return false;
        _Atomic uint32_t *link;
        while (!find_callee(tree, caller, path->locations[found], &link)) {
            uint32_t none = 0;
            if (atomic_compare_exchange_strong(link, &none, path->frames[found])) return true;
        }
        /* Another thread has just added the same callee. Our chain stays unused. */
        found = call_tree_find(tree, outer, path, found);
    }
    return true;
}
