/* The fast path: all that the shim does for a block that is not sampled, in a few instructions.
 *
 * In sampled mode, each thread counts down the bytes until its next sample, and adds every call to
 * its own tallies in the segment. Both are reached through the thread's fast state. That state's
 * `cell` is NULL whenever the path is closed: in exact mode, before the thread's first event, and
 * in a forked child. Every call that the fast path turns down goes to heap.c.
 *
 * A signal handler may allocate in the middle of any of this. It cannot split a tally, and at worst
 * it moves the next sample. */
#pragma once

#include "../heap/heap.h"
#include "../heap/poisson.h"

/* A call into the next allocator that may come back to our hooks, as a calloc does that is built
 * on malloc. The fast path is closed for its length, because only heap.c can tell that the inner
 * and the outer call are about the same block. */
struct outer_call {
    struct fast_state *fast;
    struct cell_record *cell;
    uint32_t mark; /* tells heap.c which of the thread's events came during the call */
};

INLINE struct outer_call outer_call_begin(void) {
    struct outer_call call = {this_thread.fast, this_thread.fast->cell, this_thread.fast->serial};
    if (call.cell) call.fast->cell = NULL;
    return call;
}

/* If an exception skips this, the thread stays off the fast path. Its figures stay right. */
INLINE void outer_call_end(struct outer_call call) {
    if (call.cell) call.fast->cell = call.cell;
}

/* outer_call_end reopens a fast path that a detachment closed during the call. After an allocation,
 * the change of `serial` sends the thread to heap.c, which closes it again. A free needs this. */
INLINE void fast_close_if_detached_since(struct outer_call call) {
    /* Keeps the read of `serial` after the reopening. It pairs with close_fast_paths. */
    atomic_signal_fence(memory_order_seq_cst);
    if (unlikely(call.mark != call.fast->serial)) call.fast->cell = NULL;
}

/* HEAP_HELD is set when the process may have been paused, which only heap.c can check. */
INLINE bool fast_may_allocate(size_t size) {
    struct fast_state *fast = this_thread.fast;
    struct cell_record *cell = fast->cell;
    return likely(cell) && likely(size < fast->until_sample) &&
           likely(!load_relaxed(&cell->values[HEAP_HELD]));
}

/* Takes a block's length off the bytes until the next sample. False, with nothing changed, if this
 * block is that sample or the process may have been paused. */
INLINE bool fast_count_down(struct fast_state *fast, struct cell_record *cell, size_t size) {
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
    /* The comparison leaves the carry flag set, so sbb subtracts size + 1: its poisson_length. */
    __asm__ goto("cmpq $1, %0\n\t"
                 "jae %l[held]\n\t"
                 "sbbq %2, %1\n\t"
                 "jb %l[sampled]"
                 :
                 : "m"(*(uint64_t *)&cell->values[HEAP_HELD]), "m"(fast->until_sample), "r"(size)
                 : "cc", "memory"
                 : held, sampled);
    return true;
sampled:
    __attribute__((cold));
    /* The count has wrapped around, so undo the subtraction. If a signal handler has lowered it
     * further meanwhile, it would stay wrapped and the thread would never be sampled again. */
    int64_t before = (int64_t)(fast->until_sample + poisson_length(size));
    fast->until_sample = before < 0 ? 0 : (uint64_t)before;
held:
    return false;
#else
    /* Read once: a signal handler could lower it after the test, and it must not wrap around. */
    uint64_t until_sample = *(volatile uint64_t *)&fast->until_sample;
    if (unlikely(size >= until_sample) || unlikely(load_relaxed(&cell->values[HEAP_HELD])))
        return false;
    fast->until_sample = until_sample - poisson_length(size);
    return true;
#endif
}

/* Counts a new block in a cell. False, with nothing changed, if heap.c must do that. */
INLINE bool fast_count_in(struct fast_state *fast, struct cell_record *cell, size_t size) {
    if (unlikely(!cell) || unlikely(!fast_count_down(fast, cell, size))) return false;
    cell_add(&cell->values[HEAP_ALLOCATIONS], 1);
    cell_add(&cell->values[HEAP_BYTES], size);
    return true;
}

/* The same for a block that malloc has just allocated. */
INLINE bool fast_count_block(struct fast_state *fast, size_t size) {
    return fast_count_in(fast, fast->cell, size);
}

/* The same at the end of an outer call, which may have failed or have had inner calls. */
INLINE bool fast_allocated(struct fast_state *fast, uint32_t mark, const void *block, size_t size) {
    return likely(block) && likely(mark == fast->serial) && fast_count_block(fast, size);
}

/* Counts a free. False, with nothing changed, if the block may be a sample, or is NULL. */
INLINE bool fast_freeing(const void *block) {
    struct cell_record *cell = this_thread.fast->cell;
    if (unlikely(!cell) || unlikely(sample_table_may_hold(block))) return false;
    cell_add(&cell->values[HEAP_FREES], 1);
    return true;
}

/* Whether a reallocation can skip heap.c before the call, because its old block is no sample. */
INLINE bool fast_may_reallocate(const void *old_block, size_t size) {
    return fast_may_allocate(size) && (!old_block || likely(!sample_table_may_hold(old_block)));
}
