/* Private memory without malloc. Lock-free, so that a signal, a stopped thread or a fork can
 * interrupt it anywhere. */
#pragma once

#include "base.h"

struct arena {
    _Atomic(struct arena_chunk *) newest;
    _Atomic size_t mapped;
    size_t limit;
};

void *map_private(size_t size);

/* Zeroed memory, or NULL past the arena's limit. */
void *arena_take(struct arena *arena, size_t size);
const char *arena_copy_text(struct arena *arena, const char *text);
void arena_discard(struct arena *arena);
