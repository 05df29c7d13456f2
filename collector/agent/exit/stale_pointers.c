#include "stale_pointers.h"

/* The frames that handle a block's address lie within this distance. The deeper ones, which walk
 * the stack, never see it. */
enum { DEAD_FRAME_BYTES = 512 };

#if __has_attribute(zero_call_used_regs)
__attribute__((zero_call_used_regs("all")))
#endif
__attribute__((noinline)) void erase_dead_frames(void) {
    /* Volatile vectors, because for a memset the compiler would choose a slow string instruction.
     */
    typedef uint64_t pair __attribute__((vector_size(16)));
    volatile pair frames[DEAD_FRAME_BYTES / sizeof(pair)];
#pragma GCC unroll 32
    for (size_t i = 0; i < LENGTH(frames); i++) frames[i] = (pair){0};
}
