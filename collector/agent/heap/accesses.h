/* Counts of how often each block is read or written, for LLVM's MemProf format.
 *
 * They come from ITT's annotations of memory accesses, or from memprof_runtime.c, the library to
 * which a program compiled with -fmemory-profile is linked. Only exact mode has them, since they
 * need an event for every block. */
#pragma once

#include "../../memprof_runtime.h"
#include "../base.h"

/* Whether the shim passes its calls directly to that library, so that it can ask for each
 * block's count. */
SHARED bool accesses_are_compiled_in;

void accesses_prepare(void *(*next_malloc)(size_t));
void accesses_publish_block(const void *block);

/* Publishes a block's count, before the shim frees or reallocates it. */
INLINE void accesses_before_release(const void *block) {
    if (unlikely(accesses_are_compiled_in) && block) accesses_publish_block(block);
}

/* At exit, publishes the counts of the blocks that were never freed. */
void accesses_publish_live_blocks(void);
