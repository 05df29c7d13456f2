/* Access counts, for MemProf: from ITT's annotations, and from the library that stands in for
 * LLVM's runtime. Only exact mode has them, since no event of theirs may be lost. */
#pragma once

#include "../../memprof_runtime.h"
#include "../base.h"

/* Whether the shim stands directly in front of that library. */
SHARED bool accesses_are_compiled_in;

void accesses_prepare(void *(*next_malloc)(size_t));
void accesses_publish_block(const void *block);

/* Before a block of the shim's is freed or reallocated. */
INLINE void accesses_before_release(const void *block) {
    if (unlikely(accesses_are_compiled_in) && block) accesses_publish_block(block);
}

void accesses_publish_live_blocks(void);
