/* The graph of which block points to which, and the marking of it.
 *
 * The process's memory passes through once, in the order of its addresses, and only the edges are
 * kept. So memory is read in large pieces, and no copy of the heap is needed. */
#pragma once

#include "block_index.h"

enum block_kind { UNMARKED, REACHABLE, DIRECTLY_LOST, INDIRECTLY_LOST, SUPPRESSED };

struct graph {
    struct block_index index;
    bool finds_unaligned; /* whether a pointer to a block's start counts at any byte offset */
    uint8_t *is_root;     /* for each block, whether a root points to it */
    /* The blocks that block N points to are those from edges[first_edge[N]] to before
     * edges[first_edge[N + 1]]. `first_edge` is filled in for the first `begun` blocks. */
    uint32_t *first_edge, *edges;
    size_t edge_count, edge_capacity;
    uint32_t begun;
    uint32_t current; /* the first block that ends above the memory that has been added */
};

/* The functions that return a bool return false without memory. */

/* Needs the index's `starts`, `sizes` and `count` filled in, and the rest zero. */
bool graph_init(struct graph *graph);
void graph_free(struct graph *graph);

/* Adds the words at `address`, which must lie above all those added before. Words within a block
 * become its edges. The other words are roots if `is_root_memory`, and are ignored if not. */
bool graph_add_memory(struct graph *graph, uint64_t address, const uint64_t *words, size_t count,
                      bool is_root_memory);
void graph_add_roots(struct graph *graph, const uint64_t *words, size_t count);

/* Fills in each block's kind, which must be UNMARKED, and the block that it is charged to. */
bool graph_classify(const struct graph *graph, const uint32_t *extra_roots, size_t extra_count,
                    uint8_t *kinds, uint32_t *leaders);
