#include "arena.h"

#include <string.h>
#include <sys/mman.h>

enum { CHUNK_BYTES = 128 << 10, ALIGNMENT = 16 };

struct arena_chunk {
    struct arena_chunk *older;
    size_t size;
    _Atomic size_t used;
};

void *map_private(size_t size) {
    return mapping_or_null(
        sys(mmap, NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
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
        size_t bytes = round_up(header + size, CHUNK_BYTES);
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
        sys(munmap, chunk, bytes);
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
        sys(munmap, chunk, chunk->size);
    }
}
