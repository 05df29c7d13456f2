/* Knows which memory is pymalloc's.
 *
 * pymalloc maps arenas of 1 MiB, and cuts them into pools of 16 KiB, each of which holds objects of
 * one size. Python frees small and large objects through the same function, so only an object's
 * address tells whether it is pymalloc's or malloc's. */
#pragma once

#include "interpreter.h"

/* The hook of mmap calls this after every mapping, and it never calls malloc. If the mapping is an
 * interpreter's first arena, it hooks pymalloc and returns true. That is the right moment: Python
 * has chosen its allocators, and has made no object yet. */
bool python_notice_mapping(uintptr_t return_address, const void *start, size_t size);

enum { POOL_BYTES = 16 << 10, PLAIN_POOL_SLOTS = 1 << 16 };

/* A cache of plain pools: those that are pymalloc's and hold no sample. Each slot holds the number
 * of a pool, which is its address divided by its size. */
SHARED _Atomic uint64_t *plain_pools;

INLINE _Atomic uint64_t *plain_pool_slot(const void *block) {
    return &plain_pools[(uintptr_t)block / POOL_BYTES % PLAIN_POOL_SLOTS];
}

/* True only for a block of pymalloc that is no sample. False says nothing. NULL gives false. */
INLINE bool is_in_plain_pool(const void *block) {
    return load_relaxed(plain_pool_slot(block)) == (uintptr_t)block / POOL_BYTES;
}

/* Starts to follow the interpreter's arenas. False if there is no memory for that, or if the
 * program supplies the arenas itself: they may then be blocks of malloc. `is_restarted` says that
 * the interpreter has itself removed the hooks, and still has the arenas that are known. */
bool arenas_hook(const struct interpreter *interpreter, bool is_restarted);
void arenas_unhook(const struct interpreter *interpreter);

/* Whether a block is pymalloc's. If its pool is plain, that goes into the cache. */
bool arenas_hold(const void *block);

/* Notes a block that pymalloc has just returned, after it was recorded. That makes a pool known
 * whose arena is older than `attach`, and takes a new sample's pool out of the cache. */
void arenas_note_block(const void *block);

/* True, once, for the object whose allocation was under way when pymalloc was hooked. */
bool arenas_forget_unseen(const void *block);
