/* What a hook does around a call of the next allocator, for each of the three kinds of call.
 *
 * Each kind first tries the fast path, and otherwise hands the call to heap.c. They are macros so
 * that they can wrap any call expression, and so that CALLER expands in the very function that the
 * program called: the recorded stack then starts in the program. */
#pragma once

#include "../exit/stale_pointers.h"
#include "../heap/accesses.h"
#include "../modules/loader.h"
#include "shim.h"

/* Evaluates `allocation`, records its result as a block of `size` bytes, and gives that result.
 *
 * A change in the loader's list also needs heap.c, which then scans it. */
#define RECORD_ALLOCATION(allocation, size, caller)                                                \
    ({                                                                                             \
        bool is_fast = fast_may_allocate(size) && !loader_has_changed();                           \
        struct outer_call call = outer_call_begin();                                               \
        void *new_block = allocation;                                                              \
        outer_call_end(call);                                                                      \
        if (!is_fast || !fast_allocated(call.fast, call.mark, new_block, size))                    \
            heap_allocated(&malloc_heap, call.mark, new_block, size, caller);                      \
        if (settings.scanner_pid) erase_dead_frames();                                             \
        new_block;                                                                                 \
    })

/* The same for a call that replaces `old_block`, which may be NULL. */
#define RECORD_REALLOCATION(reallocation, old_block, size, caller)                                 \
    ({                                                                                             \
        bool is_fast = fast_may_reallocate(old_block, size);                                       \
        accesses_before_release(old_block);                                                        \
        if (!is_fast) heap_move_begin(&malloc_heap, old_block);                                    \
        struct outer_call call = outer_call_begin();                                               \
        void *new_block = reallocation;                                                            \
        outer_call_end(call);                                                                      \
        if (is_fast && fast_allocated(call.fast, call.mark, new_block, size))                      \
            cell_add(&call.cell->values[HEAP_FREES], old_block != NULL);                           \
        else                                                                                       \
            heap_move_end(&malloc_heap, call.mark, old_block, new_block, size, caller);            \
        if (settings.scanner_pid) erase_dead_frames();                                             \
        new_block;                                                                                 \
    })

/* Records that `block` is freed, and then evaluates `release`. That call may itself call free,
 * whose hook must not count the block again. On the slow path heap.c sees to that. On the fast
 * path the thread's tallies are pointed at `discarded_tallies` for the length of the call. */
#define RECORD_RELEASE(release, block)                                                             \
    do {                                                                                           \
        bool is_fast = fast_freeing(block);                                                        \
        if (!is_fast) heap_free_begin(&malloc_heap, block, NULL);                                  \
        struct outer_call call = outer_call_begin();                                               \
        if (is_fast && call.cell) call.fast->cell = &discarded_tallies;                            \
        release;                                                                                   \
        if (!is_fast) heap_free_end(&malloc_heap);                                                 \
        outer_call_end(call);                                                                      \
        if (is_fast) fast_close_if_detached_since(call);                                           \
    } while (0)

SHARED struct cell_record discarded_tallies;

/* SIZE_MAX if the product overflows. No allocator grants that, so the call counts as a failure. */
INLINE size_t saturated_product(size_t count, size_t size) {
    size_t product;
    return __builtin_mul_overflow(count, size, &product) ? SIZE_MAX : product;
}
