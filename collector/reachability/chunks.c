/* The loops that chunks.h declares. They read another process's memory, so they trust no word. */
#include "chunks.h"

#include <stdbool.h>

enum { HEADER_BYTES = 16, PREVIOUS_IN_USE = 1, IS_MAPPED = 2, FLAGS = 7, LINK_SHIFT = 12 };
/* The words of a chunk that the walk needs. */
enum { SIZE_WORD = 1, FIRST_WORD = 2, WORDS_NEEDED = 3 };

enum walk_outcome walk_chunks(struct chunk_walk *walk, const uint64_t *words, size_t count) {
    const uint64_t address = walk->next;
    for (;;) {
        uint64_t at = (walk->next - address) / sizeof *words;
        if (at >= count || count - at < WORDS_NEEDED) return WALK_NEEDS_MORE;
        uint64_t header = words[at + SIZE_WORD], size = header & ~(uint64_t)FLAGS;
        /* Only the next chunk's header says whether a chunk is in use. */
        if (walk->previous && (header & PREVIOUS_IN_USE)) {
            uint64_t *row = &walk->rows[CHUNK_ROW_WORDS * walk->row_count++];
            row[0] = walk->next - walk->previous + HEADER_BYTES;
            row[1] = walk->previous - sizeof *words;
            row[2] = walk->previous_word;
        } else if (!(header & PREVIOUS_IN_USE) &&
                   (!walk->previous || words[at] != walk->previous)) {
            return WALK_FAILED; /* a free chunk repeats its size at its end */
        }
        if (walk->next == walk->end) return WALK_REACHED_END;
        if (size == HEADER_BYTES) return WALK_REACHED_FENCE;
        if (size < SMALLEST_CHUNK || size % HEADER_BYTES || (header & IS_MAPPED) ||
            size > walk->end - walk->next)
            return WALK_FAILED;
        walk->previous = size;
        walk->previous_word = words[at + FIRST_WORD];
        walk->next += size;
    }
}

/* The index of the block that starts at `address`, or `chunks->count`. */
static size_t find_block(const struct used_chunks *chunks, uint64_t address) {
    size_t low = 0, high = chunks->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (chunks->starts[middle] < address)
            low = middle + 1;
        else
            high = middle;
    }
    return low < chunks->count && chunks->starts[low] == address ? low : chunks->count;
}

size_t mark_free_list(const struct used_chunks *chunks, uint64_t link, uint64_t link_offset) {
    const size_t none = chunks->count, head = find_block(chunks, link + link_offset);
    size_t marked = 0, block = head;
    while (block != none && !chunks->is_cached[block] &&
           chunks->sizes[block] == chunks->sizes[head]) {
        chunks->is_cached[block] = true;
        marked++;
        /* Since glibc 2.32 a link is XORed with its own address, shifted. Before, it was plain. */
        uint64_t stored = chunks->first_words[block], key = chunks->starts[block] >> LINK_SHIFT;
        block = find_block(chunks, (stored ^ key) + link_offset);
        if (block == none) block = find_block(chunks, stored + link_offset);
    }
    return marked;
}
