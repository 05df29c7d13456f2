/* The agent's allocator for its own private memory.
 *
 * The agent runs inside malloc, so it cannot call malloc. An arena hands out consecutive pieces of
 * chunks that it maps, and never takes a piece back. It uses no lock, so a signal, a stopped thread
 * or a fork may interrupt it anywhere. */
#pragma once

#include "address_space.h"

struct arena {
    _Atomic(struct arena_chunk *) newest;
    _Atomic size_t mapped; /* the bytes in all its chunks */
    size_t limit;          /* the most that `mapped` may reach */
};

/* Returns zeroed memory, or NULL if the arena is at its limit or no more can be mapped. */
void *arena_take(struct arena *arena, size_t size);
const char *arena_copy_text(struct arena *arena, const char *text);
/* Unmaps everything that the arena has handed out. */
void arena_discard(struct arena *arena);
