/* Builds and marks the graph that graph.h describes. */
#include "graph.h"

#include <stdlib.h>
#include <string.h>

/* Runtimes keep tags in the bits above the 48 that an address uses. */
#define ADDRESS_MASK ((UINT64_C(1) << 48) - 1)
/* Below this, pieces of two small numbers side by side would often pass for an address. */
#define LOWEST_UNALIGNED_TARGET (UINT64_C(1) << 32)
/* Stands for the roots where a function asks which block some words belong to. */
#define ROOTS NO_BLOCK

bool graph_init(struct graph *graph) {
    graph->is_root = calloc((size_t)graph->index.count + 1, 1);
    graph->first_edge = malloc(((size_t)graph->index.count + 1) * sizeof *graph->first_edge);
    return graph->is_root && graph->first_edge && block_index_build(&graph->index);
}

void graph_free(struct graph *graph) {
    block_index_free(&graph->index);
    free(graph->is_root);
    free(graph->first_edge);
    free(graph->edges);
}

static bool grow_edges(struct graph *graph) {
    size_t capacity = graph->edge_capacity + graph->edge_capacity / 2 + 4096;
    if (capacity > UINT32_MAX) return false;
    uint32_t *larger = realloc(graph->edges, capacity * sizeof *larger);
    if (!larger) return false;
    graph->edges = larger;
    graph->edge_capacity = capacity;
    return true;
}

static inline bool add_pointer(struct graph *graph, uint32_t from, uint32_t to) {
    if (from == ROOTS) {
        graph->is_root[to] = true;
    } else if (to != from && !graph->is_root[to]) {
        if (graph->edge_count == graph->edge_capacity && !grow_edges(graph)) return false;
        graph->edges[graph->edge_count++] = to;
    }
    return true;
}

/* Packed structures and generated code hold pointers at odd offsets. Seven times as many values
 * are tried here as among the aligned words, so only a block's exact start counts. */
static bool add_unaligned(struct graph *graph, uint32_t from, const uint64_t *words, size_t count) {
    const struct block_index *index = &graph->index;
    const uint64_t lowest = index->lowest, extent = index->extent;
    for (size_t i = 0; i + 1 < count; i++) {
        if (!(words[i] | words[i + 1])) continue;
        for (size_t offset = 1; offset < sizeof *words; offset++) {
            uint64_t value;
            memcpy(&value, (const char *)&words[i] + offset, sizeof value);
            if (value - lowest >= extent || value < LOWEST_UNALIGNED_TARGET) continue;
            uint32_t to = block_index_find(index, value);
            if (to != NO_BLOCK && index->starts[to] == value && !add_pointer(graph, from, to))
                return false;
        }
    }
    return true;
}

static bool add_words(struct graph *graph, uint32_t from, const uint64_t *words, size_t count) {
    for (size_t i = 0; i < count; i++) {
        uint32_t to = block_index_find(&graph->index, words[i] & ADDRESS_MASK);
        if (to != NO_BLOCK && !add_pointer(graph, from, to)) return false;
    }
    return !graph->finds_unaligned || add_unaligned(graph, from, words, count);
}

void graph_add_roots(struct graph *graph, const uint64_t *words, size_t count) {
    add_words(graph, ROOTS, words, count);
}

/* How many of the `count` words at `address` start below `limit`. */
static size_t words_below(uint64_t limit, uint64_t address, size_t count) {
    if (limit <= address) return 0;
    uint64_t below = (limit - address - 1) / sizeof(uint64_t) + 1;
    return below < count ? below : count;
}

bool graph_add_memory(struct graph *graph, uint64_t address, const uint64_t *words, size_t count,
                      bool is_root_memory) {
    const struct block_index *index = &graph->index;
    size_t done = 0;
    for (; graph->current < index->count; graph->current++) {
        uint32_t block = graph->current;
        size_t first = words_below(index->starts[block], address, count);
        size_t end = words_below(block_end(index, block), address, count);
        if (is_root_memory && first > done) graph_add_roots(graph, words + done, first - done);
        if (block == graph->begun) graph->first_edge[graph->begun++] = graph->edge_count;
        if (!add_words(graph, block, words + first, end - first)) return false;
        if ((done = end) == count) return true;
    }
    if (is_root_memory) graph_add_roots(graph, words + done, count - done);
    return true;
}

struct marking {
    const struct graph *graph;
    uint8_t *kinds;
    uint32_t *leaders;
    uint32_t *pending; /* has room for every block, since none is pushed twice */
};

static size_t edges_before(const struct graph *graph, uint32_t block) {
    return block < graph->begun ? graph->first_edge[block] : graph->edge_count;
}

/* Gives `kind` to `leader` and to every unmarked block that it reaches. */
static void mark_from(const struct marking *marking, uint32_t leader, enum block_kind kind) {
    const struct graph *graph = marking->graph;
    size_t pending = 0;
    marking->kinds[leader] = kind;
    marking->pending[pending++] = leader;
    while (pending) {
        uint32_t block = marking->pending[--pending];
        marking->leaders[block] = leader;
        for (size_t i = edges_before(graph, block); i < edges_before(graph, block + 1); i++) {
            uint32_t next = graph->edges[i];
            if (marking->kinds[next] != UNMARKED) continue;
            marking->kinds[next] = kind;
            marking->pending[pending++] = next;
        }
    }
}

/* A directly lost block is one that no other lost block reaches, or one block of a cycle that
 * nothing outside the cycle reaches. The first pass picks candidates, each of which the earlier
 * ones do not reach. The second pass starts from the last candidate, and so finds the candidates
 * that a later one reaches already marked. */
static void mark_lost(const struct marking *marking) {
    const uint32_t count = marking->graph->index.count;
    for (uint32_t block = 0; block < count; block++)
        if (marking->kinds[block] == UNMARKED) mark_from(marking, block, INDIRECTLY_LOST);
    for (uint32_t block = 0; block < count; block++)
        if (marking->kinds[block] == INDIRECTLY_LOST) marking->kinds[block] = UNMARKED;
    for (uint32_t block = count; block--;) {
        if (marking->kinds[block] != UNMARKED || marking->leaders[block] != block) continue;
        mark_from(marking, block, INDIRECTLY_LOST);
        marking->kinds[block] = DIRECTLY_LOST;
    }
}

bool graph_classify(const struct graph *graph, const uint32_t *extra_roots, size_t extra_count,
                    uint8_t *kinds, uint32_t *leaders) {
    struct marking marking = {graph, kinds, leaders,
                              malloc(((size_t)graph->index.count + 1) * sizeof(uint32_t))};
    if (!marking.pending) return false;
    for (uint32_t block = 0; block < graph->index.count; block++)
        if (graph->is_root[block] && kinds[block] == UNMARKED)
            mark_from(&marking, block, REACHABLE);
    for (size_t i = 0; i < extra_count; i++)
        if (extra_roots[i] < graph->index.count && kinds[extra_roots[i]] == UNMARKED)
            mark_from(&marking, extra_roots[i], SUPPRESSED);
    mark_lost(&marking);
    free(marking.pending);
    return true;
}
