#include "arena.h"

#include <string.h>

#include "settings.h"

/* A new chunk holds the piece that was asked for, and spare room for later ones. The spare room
 * grows with the arena, so that a small arena takes little address space and a large one few
 * system calls. */
enum { LEAST_SPARE_BYTES = 4 << 10, MOST_SPARE_BYTES = 128 << 10, ALIGNMENT = 16 };

struct arena_chunk {
    struct arena_chunk *older;
    size_t size;
    _Atomic size_t used;
};

static size_t spare_bytes(struct arena *arena) {
    size_t bytes = LEAST_SPARE_BYTES + load_relaxed(&arena->mapped) / 8;
    return bytes < MOST_SPARE_BYTES ? bytes : MOST_SPARE_BYTES;
}

void *arena_take(struct arena *arena, size_t size) {
    const size_t header = round_up(sizeof(struct arena_chunk), ALIGNMENT);
    size = round_up(size, ALIGNMENT);
    for (;;) {
        /* Pairs with the exchange below, which publishes the chunk's size. */
        struct arena_chunk *newest = load_acquire(&arena->newest);
        if (newest) {
            size_t offset = add_relaxed(&newest->used, size);
            if (offset + size <= newest->size) return (char *)newest + offset;
        }
        size_t bytes = round_up(header + size + spare_bytes(arena), settings.page_size);
        if (load_relaxed(&arena->mapped) + bytes > arena->limit) return NULL;
        struct arena_chunk *chunk = map_private(bytes);
        if (!chunk) return NULL;
        chunk->older = newest;
        chunk->size = bytes;
        store_relaxed(&chunk->used, header + size);
        if (atomic_compare_exchange_strong(&arena->newest, &newest, chunk)) {
            add_relaxed(&arena->mapped, bytes);
            return (char *)chunk + header;
        }
        unmap_private(chunk, bytes);
    }
}

const char *arena_copy_text(struct arena *arena, const char *text) {
    size_t length = strlen(text);
    char *copy = arena_take(arena, length + 1);
    return copy ? memcpy(copy, text, length) : NULL;
}

void arena_discard(struct arena *arena) {
    for (struct arena_chunk *chunk = atomic_exchange(&arena->newest, NULL), *older; chunk;
         chunk = older) {
        older = chunk->older;
        unmap_private(chunk, chunk->size);
    }
}
