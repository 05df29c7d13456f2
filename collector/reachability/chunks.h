/* The loops over glibc's chunks. glibc.py describes the format and decides what to walk. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum walk_outcome { WALK_NEEDS_MORE, WALK_REACHED_END, WALK_REACHED_FENCE, WALK_FAILED };

struct chunk_walk {
    uint64_t next;          /* the address of the first chunk that has not been looked at */
    uint64_t end;           /* where the last chunk must end */
    uint64_t previous;      /* the size of the chunk before `next`, or 0 if there is none */
    uint64_t previous_word; /* the first word of that chunk's block */
    /* Receives three words for each used chunk: its block's address, size and first word. */
    uint64_t *rows;
    size_t row_count;
};

enum { CHUNK_ROW_WORDS = 3, SMALLEST_CHUNK = 32 };

/* Walks the chunks whose headers lie in the `count` words at `walk->next`. There must be room for
 * a row for every SMALLEST_CHUNK bytes of those words, and for one more. */
enum walk_outcome walk_chunks(struct chunk_walk *walk, const uint64_t *words, size_t count);

struct used_chunks {
    const uint64_t *starts, *sizes, *first_words; /* of their blocks, sorted by start */
    uint8_t *is_cached;
    size_t count;
};

/* Sets `is_cached` along a singly linked list of free chunks of one size, and returns how many it
 * set. `link_offset` is how far before a block the list's links point. */
size_t mark_free_list(const struct used_chunks *chunks, uint64_t link, uint64_t link_offset);
