/* The hooks of C's allocation functions. Each passes its call on to the next allocator in the
 * loader's search order, which may be glibc's, jemalloc, tcmalloc or any other. */
#include <dlfcn.h>
#include <malloc.h>
#include <stdlib.h>

#include "../exit/guide.h"
#include "recording.h"

/* Whether the next malloc, calloc or realloc may call one of our hooks in turn, as a wrapper around
 * another allocator does. */
static bool may_nest = true;

/* What the hook of malloc calls: the next malloc itself where that cannot nest. */
static void *wrapped_malloc(size_t size);
static void *(*call_malloc)(size_t size) = wrapped_malloc;

/* glibc's functions are known not to nest. So are jemalloc's, and those of the allocators that
 * define glibc's inner names as aliases, as tcmalloc does. */
static bool is_known_not_to_nest(const void *next, const char *inner_name) {
    const void *mallocx = next_definitions[HOOK_mallocx];
    return next == dlsym(RTLD_NEXT, inner_name) ||
           (mallocx && library_of(mallocx) == library_of(next));
}

void shim_start_malloc(void) {
    may_nest = !is_known_not_to_nest(NEXT(malloc), "__libc_malloc") ||
               !is_known_not_to_nest(NEXT(calloc), "__libc_calloc") ||
               !is_known_not_to_nest(NEXT(realloc), "__libc_realloc");
    if (!may_nest) call_malloc = NEXT(malloc);
}

#define RETURN_ALLOCATED(name, allocation, size)                                                   \
    return shim_records() ? RECORD_ALLOCATION(allocation, size, &CALLER_OF(#name)) : allocation

#define RETURN_REALLOCATED(name, reallocation, old_block, size)                                    \
    return shim_records() ? RECORD_REALLOCATION(reallocation, old_block, size, &CALLER_OF(#name))  \
                          : reallocation

/* malloc, calloc, realloc and free are the hottest calls. Each hook holds only its fast path and
 * jumps to a function of its own for the rest, so that the fast path has few registers to save. */
__attribute__((noinline)) static void *recorded_malloc(size_t size) {
    RETURN_ALLOCATED(malloc, erased(NEXT(malloc)(size), size), size);
}

/* Serves the first call, and every call if the next malloc may nest. To tell the hook that the
 * block is already recorded, it inverts the address, which makes that a negative number. The hook
 * has to test for NULL anyway, so this costs the usual case nothing. */
static void *wrapped_malloc(size_t size) {
    if (shim_records() && !may_nest) return NEXT(malloc)(size);
    return (void *)~(uintptr_t)recorded_malloc(size);
}

__attribute__((noinline)) static void *record_malloc_result(size_t size, void *block) {
    if ((intptr_t)block < 0) return (void *)~(uintptr_t)block;
    heap_allocated(&malloc_heap, heap_mark(), erased(block, size), size, &CALLER_OF("malloc"));
    if (settings.scanner_pid) erase_dead_frames();
    return block;
}

HOOK(void *, malloc, (size_t size)) {
    void *block = call_malloc(size);
    if (likely((intptr_t)block > 0) && likely(fast_count_block(this_thread.fast, size)))
        return block;
    return record_malloc_result(size, block);
}

__attribute__((noinline)) static void *slow_calloc(size_t count, size_t size) {
    RETURN_ALLOCATED(calloc, NEXT(calloc)(count, size), saturated_product(count, size));
}

__attribute__((noinline)) static void *record_calloc_result(size_t bytes, void *block) {
    heap_allocated(&malloc_heap, heap_mark(), block, bytes, &CALLER_OF("calloc"));
    if (settings.scanner_pid) erase_dead_frames();
    return block;
}

/* The loader calls calloc just after it has mapped a library. This is therefore where a sampled
 * process, which seldom leaves the fast path, notices a new library at once. */
HOOK(void *, calloc, (size_t count, size_t size)) {
    size_t bytes;
    if (unlikely(may_nest) || unlikely(loader_has_changed()) ||
        unlikely(__builtin_mul_overflow(count, size, &bytes)))
        return slow_calloc(count, size);
    void *block = NEXT(calloc)(count, size);
    if (likely(block) && likely(fast_count_block(this_thread.fast, bytes))) return block;
    return record_calloc_result(bytes, block);
}

HOOK(void *, aligned_alloc, (size_t alignment, size_t size)) {
    RETURN_ALLOCATED(aligned_alloc, erased(NEXT(aligned_alloc)(alignment, size), size), size);
}

HOOK(void *, memalign, (size_t alignment, size_t size)) {
    RETURN_ALLOCATED(memalign, erased(NEXT(memalign)(alignment, size), size), size);
}

HOOK(void *, valloc, (size_t size)) {
    RETURN_ALLOCATED(valloc, erased(NEXT(valloc)(size), size), size);
}

HOOK(void *, pvalloc, (size_t size)) {
    RETURN_ALLOCATED(pvalloc, erased(NEXT(pvalloc)(size), size), size);
}

HOOK(int, posix_memalign, (void **block, size_t alignment, size_t size)) {
    if (!shim_records()) return NEXT(posix_memalign)(block, alignment, size);
    int error;
    RECORD_ALLOCATION((error = NEXT(posix_memalign)(block, alignment, size)) ? NULL
                                                                             : erased(*block, size),
                      size, &CALLER_OF("posix_memalign"));
    return error;
}

__attribute__((noinline)) static void *slow_realloc(void *old_block, size_t size) {
    RETURN_REALLOCATED(realloc, NEXT(realloc)(old_block, size), old_block, size);
}

__attribute__((noinline)) static void *record_realloc_result(void *old_block, size_t size,
                                                             void *block) {
    heap_move_end(&malloc_heap, heap_mark(), old_block, block, size, &CALLER_OF("realloc"));
    return block;
}

HOOK(void *, realloc, (void *old_block, size_t size)) {
    struct fast_state *fast = this_thread.fast;
    if (unlikely(may_nest) || unlikely(!fast->cell) ||
        (old_block && unlikely(sample_table_may_hold(old_block))))
        return slow_realloc(old_block, size);
    void *block = NEXT(realloc)(old_block, size);
    struct cell_record *cell = fast->cell;
    if (unlikely(!block) || unlikely(!cell) || unlikely(!fast_count_block(fast, size)))
        return record_realloc_result(old_block, size, block);
    if (old_block) cell_add(&cell->values[HEAP_FREES], 1);
    return block;
}

HOOK(void *, reallocarray, (void *old_block, size_t count, size_t size)) {
    RETURN_REALLOCATED(reallocarray, NEXT(reallocarray)(old_block, count, size), old_block,
                       saturated_product(count, size));
}

__attribute__((noinline)) static void slow_free(void *block) {
    if (!block) return;
    accesses_before_release(block);
    if (shim_records() && this_thread.fast->cell != &discarded_tallies)
        heap_freeing_malloc_block(block);
    NEXT(free)(block);
}

HOOK(void, free, (void *block)) {
    if (!fast_freeing(block)) return slow_free(block);
    NEXT(free)(block);
}

/* A scan for lost blocks must know whether pointers may lie beyond the size that was asked for. */
HOOK(size_t, malloc_usable_size, (void *block)) {
    if (unlikely(!load_acquire(&scan_guide.asks_usable_sizes))) {
        if (!NEXT(malloc_usable_size)) hook_find_next(HOOK_malloc_usable_size);
        /* Pairs with the load above, in another thread: the next definition is known. */
        store_release(&scan_guide.asks_usable_sizes, true);
    }
    return NEXT(malloc_usable_size)(block);
}

/* C23 allows these two to ignore the size. They call free by its name, so that a program that
 * defines its own free gets the block. */
HOOK(void, free_sized, (void *block, size_t size UNUSED)) { free(block); }

HOOK(void, free_aligned_sized, (void *block, size_t alignment UNUSED, size_t size UNUSED)) {
    free(block);
}
