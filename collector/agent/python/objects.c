#include "objects.h"

#include "../shim/recording.h"
#include "arenas.h"

enum { LARGEST_OBJECT = 512 };

struct python_allocator pymalloc;

INLINE bool is_small(size_t size) { return size - 1 < LARGEST_OBJECT; }

/* These two are the fast path, as shim/fast_path.h describes it, with the cell of this domain. */
INLINE bool count_allocation(size_t size) {
    struct fast_state *fast = this_thread.fast;
    return fast_count_in(fast, fast->python_cell, size);
}

INLINE bool count_free(void) {
    struct cell_record *cell = this_thread.fast->python_cell;
    if (likely(cell)) cell_add(&cell->values[HEAP_FREES], 1);
    return cell;
}

/* After `detach`, a hook that another tool has kept may still be called. A later `attach` may not
 * want Python's objects. */
INLINE bool is_recording(void) { return likely(settings.follows_python); }

INLINE void record_allocation(const void *block, size_t size, const struct caller *caller) {
    if (!(block && count_allocation(size)) && is_recording())
        heap_allocated(&python_heap, heap_mark(), block, size, caller);
    if (block && (settings.sample_bytes || !is_in_plain_pool(block))) arenas_note_block(block);
}

/* For a block of pymalloc. */
static void record_free(const void *block) {
    if (arenas_forget_unseen(block) || !is_recording()) return;
    if (!this_thread.fast->python_cell || sample_table_may_hold(block) || !count_free())
        heap_freeing_python_object(block);
}

__attribute__((noinline)) static void *recording_malloc(void *context, size_t size) {
    if (!is_small(size)) return pymalloc.malloc(context, size);
    void *block = pymalloc.malloc(context, size);
    record_allocation(block, size, &CALLER());
    return block;
}

__attribute__((noinline)) static void *recording_calloc(void *context, size_t count, size_t size) {
    size_t bytes = saturated_product(count, size);
    if (!is_small(bytes)) return pymalloc.calloc(context, count, size);
    void *block = pymalloc.calloc(context, count, size);
    record_allocation(block, bytes, &CALLER());
    return block;
}

/* A block of malloc stays there however small it becomes. One of pymalloc moves to malloc when it
 * outgrows the limit. The GIL keeps its address from other threads until the call is recorded. */
__attribute__((noinline)) static void *recording_realloc(void *context, void *old_block,
                                                         size_t size) {
    if (old_block ? !is_in_plain_pool(old_block) && !arenas_hold(old_block) : !is_small(size))
        return pymalloc.realloc(context, old_block, size);
    void *block = pymalloc.realloc(context, old_block, size);
    if (block && old_block) record_free(old_block);
    if (is_small(size)) record_allocation(block, size, &CALLER());
    return block;
}

__attribute__((noinline)) static void recording_free(void *context, void *block) {
    if (is_in_plain_pool(block) || arenas_hold(block)) record_free(block);
    pymalloc.free(context, block);
}

static void *counting_malloc(void *context, size_t size) {
    if (likely(is_small(size)) && unlikely(!count_allocation(size)))
        return recording_malloc(context, size);
    return pymalloc.malloc(context, size);
}

static void *counting_calloc(void *context, size_t count, size_t size) {
    size_t bytes = saturated_product(count, size);
    if (likely(is_small(bytes)) && unlikely(!count_allocation(bytes)))
        return recording_calloc(context, count, size);
    return pymalloc.calloc(context, count, size);
}

static void counting_free(void *context, void *block) {
    if (unlikely(!is_in_plain_pool(block)) || unlikely(!count_free()))
        return recording_free(context, block);
    pymalloc.free(context, block);
}

const struct python_allocator recording_hooks = {NULL, recording_malloc, recording_calloc,
                                                 recording_realloc, counting_free};
const struct python_allocator counting_hooks = {NULL, counting_malloc, counting_calloc,
                                                recording_realloc, counting_free};
