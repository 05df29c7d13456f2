/* Fuzzes the loops that read another process's heap: the walk of chunks, free lists and marking.
 *
 * The input is the heap's memory, which is taken to lie at BASE. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "../../collector/reachability/chunks.h"
#include "../../collector/reachability/graph.h"

#define BASE (UINT64_C(1) << 40)
enum { PIECE_WORDS = 13 };

static void mark(const struct used_chunks *chunks, const uint64_t *words, size_t count) {
    struct graph graph = {
        .index = {.starts = chunks->starts, .sizes = chunks->sizes, .count = chunks->count},
        .finds_unaligned = true,
    };
    assert(graph_init(&graph));
    for (size_t at = 0; at < count; at += PIECE_WORDS) {
        size_t piece = count - at < PIECE_WORDS ? count - at : PIECE_WORDS;
        assert(graph_add_memory(&graph, BASE + 8 * at, words + at, piece, words[0] & 1));
    }
    uint8_t *kinds = calloc(chunks->count, 1);
    uint32_t *leaders = calloc(chunks->count, sizeof *leaders), extra = words[0] >> 1;
    assert(graph_classify(&graph, &extra, 1, kinds, leaders));
    for (size_t i = 0; i < chunks->count; i++) {
        assert(block_index_find(&graph.index, chunks->starts[i] + chunks->sizes[i] - 1) == i);
        assert(kinds[i] != UNMARKED);
        assert(kinds[i] != INDIRECTLY_LOST || kinds[leaders[i]] == DIRECTLY_LOST);
    }
    free(kinds), free(leaders), graph_free(&graph);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    size_t count = size / sizeof(uint64_t);
    if (!count) return 0;
    uint64_t *words = memcpy(malloc(8 * count), data, 8 * count);
    struct chunk_walk walk = {.next = BASE, .end = UINT64_C(1) << 56};
    walk.rows = calloc(8 * count / SMALLEST_CHUNK + 1, CHUNK_ROW_WORDS * sizeof *walk.rows);
    walk_chunks(&walk, words, count);

    uint64_t *columns[CHUNK_ROW_WORDS];
    for (size_t column = 0; column < CHUNK_ROW_WORDS; column++) {
        columns[column] = calloc(walk.row_count, sizeof(uint64_t));
        for (size_t row = 0; row < walk.row_count; row++)
            columns[column][row] = walk.rows[CHUNK_ROW_WORDS * row + column];
    }
    struct used_chunks chunks = {columns[0], columns[1], columns[2], calloc(walk.row_count, 1),
                                 walk.row_count};
    for (size_t i = 0; i < count; i++) assert(mark_free_list(&chunks, words[i], 0) <= chunks.count);
    mark(&chunks, words, count);

    for (size_t column = 0; column < CHUNK_ROW_WORDS; column++) free(columns[column]);
    free(chunks.is_cached), free(walk.rows), free(words);
    return 0;
}
