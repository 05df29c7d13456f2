/* The shim's whole work for a block that is not sampled: a few loads and stores, inline.
 *
 * It needs only the thread's fast, which fork wipes. Whatever is special goes to heap.c, as every
 * call does in exact mode. A signal handler cannot split a tally, and can at worst shift the next
 * sample. */
#pragma once

#include "../heap/heap.h"

/* A call into the next allocator. The calls that it makes in turn must all go to heap.c, which
 * alone can tell that two are of the same block. */
struct outer_call {
    struct fast_state *fast;
    struct cell_record *cell;
    uint32_t mark;
};

INLINE struct outer_call outer_call_begin(void) {
    struct outer_call call = {this_thread.fast, this_thread.fast->cell, this_thread.fast->serial};
    if (call.cell) call.fast->cell = NULL;
    return call;
}

/* An exception that skips this leaves the thread slower, and its figures right. */
INLINE void outer_call_end(struct outer_call call) {
    if (call.cell) call.fast->cell = call.cell;
}

INLINE bool fast_allows(struct cell_record *cell, uint64_t until_sample, size_t size,
                        uint64_t objection) {
    /* One comparison turns away both a size of 0 and the block that is sampled. */
    return likely(cell) && likely(size - 1 < until_sample) &&
           likely(!(load_relaxed(&cell->values[HEAP_HELD]) | objection));
}

INLINE bool fast_may_allocate(size_t size) {
    return fast_allows(this_thread.fast->cell, this_thread.fast->until_sample, size, false);
}

/* Before a call that cannot come back to us. If true, only fast_tally is left to do. */
INLINE bool fast_count_down(size_t size, uint64_t objection, struct cell_record **cell) {
    struct fast_state *fast = this_thread.fast;
    /* Read once: a signal handler could lower it after the test, and it must not wrap. */
    uint64_t until_sample = *(volatile uint64_t *)&fast->until_sample;
    if (!fast_allows(*cell = fast->cell, until_sample, size, objection)) return false;
    fast->until_sample = until_sample - size;
    return true;
}

INLINE void fast_tally(struct cell_record *cell, size_t size) {
    cell_add(&cell->values[HEAP_ALLOCATIONS], 1);
    cell_add(&cell->values[HEAP_BYTES], size);
}

/* False, with nothing changed, if the allocation turned out to be special. */
INLINE bool fast_allocated(struct fast_state *fast, uint32_t mark, const void *block, size_t size) {
    struct cell_record *cell = fast->cell;
    uint64_t rest;
    if (unlikely(!block) || unlikely(!cell) || unlikely(mark != fast->serial) ||
        unlikely(__builtin_sub_overflow(fast->until_sample, size, &rest)))
        return false;
    fast->until_sample = rest;
    fast_tally(cell, size);
    return true;
}

/* False, with nothing changed, if the block may be a sample. */
INLINE bool fast_freeing(const void *block) {
    struct cell_record *cell = this_thread.fast->cell;
    if (unlikely(!cell) || unlikely(sample_table_may_hold(block))) return false;
    cell_add(&cell->values[HEAP_FREES], 1);
    return true;
}
