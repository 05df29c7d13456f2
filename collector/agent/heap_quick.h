/* The shim's whole work for a block that is not sampled: a few loads and stores, inline.
 *
 * Each function returns false, having changed nothing, if the call is in any way special. heap.c
 * then handles it, as it handles every call in exact mode. */
#pragma once

#include "heap.h"
#include "loader.h"

/* NULL, with nothing to leave, unless the thread samples malloc. It need not occupy the writer: a
 * signal handler cannot split a tally, and can at worst shift the next sample. */
INLINE struct thread_heap *heap_quick_enter(struct session **session) {
    if (unlikely(!(*session = session_enter(false)))) return NULL;
    struct writer *writer = writer_if_claimed(*session);
    struct thread_heap *state = likely(writer) ? writer->quick_heap : NULL;
    if (unlikely(!state)) session_leave();
    return state;
}

INLINE bool heap_quick_allocated(uint32_t mark, const void *block, size_t size) {
    struct session *session;
    struct thread_heap *state = heap_quick_enter(&session);
    if (unlikely(!state)) return false;
    bool is_plain = likely(block) && likely(mark == heap_mark()) && likely(!loader_has_changed()) &&
                    likely(passes_unsampled(state, size));
    if (is_plain) {
        struct cell_record *cell = state->cell;
        cell_add(&cell->values[HEAP_ALLOCATIONS], 1);
        cell_add(&cell->values[HEAP_BYTES], size);
        remember_allocation(state, block, size);
    }
    session_leave();
    return is_plain;
}

INLINE bool heap_quick_freeing(const void *block) {
    struct session *session;
    struct thread_heap *state = heap_quick_enter(&session);
    if (unlikely(!state)) return false;
    bool is_plain = likely(state->being_freed != block) &&
                    likely(!sample_table_may_hold(&session->samples, block));
    if (is_plain) {
        cell_add(&state->cell->values[HEAP_FREES], 1);
        remember_free(state, block);
    }
    session_leave();
    return is_plain;
}
