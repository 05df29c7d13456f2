/* Erases copies of blocks' addresses that the program can no longer use.
 *
 * A scan takes every word that looks like a block's address for a pointer. An old copy of the
 * address, in a variable that was never initialised, therefore hides a leak. These functions do
 * nothing unless `run` or `check` is going to scan the process at its exit. */
#pragma once

#include <string.h>

#include "../settings.h"

/* Zeroes the stack just below the caller's frame, where the allocator and the agent have just
 * worked, and the registers that a call may change. */
void erase_dead_frames(void);

/* Enough for a stream's buffer, the commonest block that stays reachable and is mostly unwritten.
 */
enum { MAX_ERASED_BYTES = 4096 };

/* Returns `block`, which must be newly allocated and not yet initialised, with its start zeroed.
 * It may hold the allocator's link to the next block, or what its previous owner left in it. */
INLINE void *erased(void *block, size_t size) {
    if (!settings.scanner_pid || !block) return block;
    size_t length = size < MAX_ERASED_BYTES ? size : MAX_ERASED_BYTES;
    /* The empty statement hides the bound from the compiler. Knowing it, GCC would use a string
     * instruction, which is slower than libc's memset on a small block. */
    __asm__("" : "+r"(length));
    return memset(block, 0, length);
}
