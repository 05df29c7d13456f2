/* Stores each of a process's call stacks once, as a path in a tree.
 *
 * A frame is a location together with the frame that called it, so stacks share all the outer
 * frames that they have in common, and the id of its innermost frame identifies a stack:
 *
 *     main -> parse -> grow       frames 1, 2, 3
 *                  \-> intern     frames 1, 2, 4
 *
 * The frames themselves go into the segment, for the daemon. This private tree has a node for each
 * of them, and leads from a frame to its callees. A compiler makes millions of frames, so the cost
 * that matters is cache misses. The nodes lie in the order of their creation, which keeps a path
 * together, and all the new frames of a stack are added in one step with no search. The tree takes
 * no lock, and nothing is ever removed from it. */
#pragma once

#include "../arena.h"
#include "../segment/segment.h"

struct call_node {
    uint32_t location;
    _Atomic uint32_t first_callee;
    /* The callees of one frame form a binary search tree, in which each step down is chosen by the
     * next bit of the location. */
    _Atomic uint32_t siblings[2];
    _Atomic uint32_t site; /* for sites.c: this stack's first site, and its heap; or 0 */
};

enum { CALL_NODES_PER_CHUNK = 1024 };

struct call_tree {
    struct call_node root; /* frame 0, the caller of every outermost frame */
    _Atomic(struct call_node *) chunks[MAX_FRAMES / CALL_NODES_PER_CHUNK];
};

/* A run of frames, outermost first. */
struct call_path {
    uint32_t length;
    uint32_t locations[MAX_STACK_DEPTH];
    uint32_t frames[MAX_STACK_DEPTH];
};

/* Follows the path's locations down from the frame `outer`, and fills in the frames that exist.
 * Returns how many do. The first `found` are filled in already. */
uint32_t call_tree_find(struct call_tree *tree, uint32_t outer, struct call_path *path,
                        uint32_t found);

/* Adds the rest of a path of which call_tree_find found `found` frames. False if there is no room.
 */
bool call_tree_add(struct call_tree *tree, struct segment *segment, struct arena *arena,
                   uint32_t outer, struct call_path *path, uint32_t found);

/* Relaxed: the acquire load that gave the frame's id has made its chunk visible. */
INLINE struct call_node *call_tree_node(struct call_tree *tree, uint32_t frame) {
    return frame ? load_relaxed(&tree->chunks[frame / CALL_NODES_PER_CHUNK]) +
                       frame % CALL_NODES_PER_CHUNK
                 : &tree->root;
}
