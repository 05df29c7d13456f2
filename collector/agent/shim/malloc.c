/* The hooks of C's allocation functions. Each passes its call on to the next allocator in the
 * loader's search order, which may be glibc's, jemalloc, tcmalloc or any other. */
#include <dlfcn.h>
#include <malloc.h>
#include <stdlib.h>

#include "recording.h"

/* Whether the next malloc or realloc may call one of our hooks in turn, as a wrapper around
 * another allocator does. glibc's are known not to. A whole word, for fast_count_down. */
static uint64_t may_nest = true;

void shim_start_malloc(void) {
    may_nest = (void *)NEXT(malloc) != dlsym(RTLD_NEXT, "__libc_malloc") ||
               (void *)NEXT(realloc) != dlsym(RTLD_NEXT, "__libc_realloc");
}

#define RETURN_ALLOCATED(allocation, size)                                                         \
    return shim_records() ? RECORD_ALLOCATION(allocation, size, &CALLER()) : allocation

#define RETURN_REALLOCATED(reallocation, old_block, size)                                          \
    return shim_records() ? RECORD_REALLOCATION(reallocation, old_block, size, &CALLER())          \
                          : reallocation

/* malloc, realloc and free are the hottest calls. Each hook holds only its fast path and jumps to
 * a function of its own for the rest, so that the fast path has few registers to save. */
__attribute__((noinline)) static void *slow_malloc(size_t size) {
    RETURN_ALLOCATED(erased(NEXT(malloc)(size), size), size);
}

/* A failure is only counted, so it does not matter where its stack starts. */
COLD static void *count_failure(size_t size) {
    heap_allocated(&malloc_heap, heap_mark(), NULL, size, &CALLER());
    return NULL;
}

HOOK(void *, malloc, (size_t size)) {
    struct cell_record *cell;
    if (!fast_count_down(size, may_nest, &cell)) return slow_malloc(size);
    void *block = NEXT(malloc)(size);
    if (unlikely(!block)) return count_failure(size);
    fast_tally(cell, size);
    return block;
}

HOOK(void *, calloc, (size_t count, size_t size)) {
    RETURN_ALLOCATED(NEXT(calloc)(count, size), saturated_product(count, size));
}

HOOK(void *, aligned_alloc, (size_t alignment, size_t size)) {
    RETURN_ALLOCATED(erased(NEXT(aligned_alloc)(alignment, size), size), size);
}

HOOK(void *, memalign, (size_t alignment, size_t size)) {
    RETURN_ALLOCATED(erased(NEXT(memalign)(alignment, size), size), size);
}

HOOK(void *, valloc, (size_t size)) { RETURN_ALLOCATED(erased(NEXT(valloc)(size), size), size); }

HOOK(void *, pvalloc, (size_t size)) { RETURN_ALLOCATED(erased(NEXT(pvalloc)(size), size), size); }

HOOK(int, posix_memalign, (void **block, size_t alignment, size_t size)) {
    if (!shim_records()) return NEXT(posix_memalign)(block, alignment, size);
    int error;
    RECORD_ALLOCATION((error = NEXT(posix_memalign)(block, alignment, size)) ? NULL
                                                                             : erased(*block, size),
                      size, &CALLER());
    return error;
}

__attribute__((noinline)) static void *slow_realloc(void *old_block, size_t size) {
    RETURN_REALLOCATED(NEXT(realloc)(old_block, size), old_block, size);
}

HOOK(void *, realloc, (void *old_block, size_t size)) {
    struct cell_record *cell;
    if (unlikely(!this_thread.fast->cell) || unlikely(sample_table_may_hold(old_block)) ||
        !fast_count_down(size, may_nest, &cell))
        return slow_realloc(old_block, size);
    void *block = NEXT(realloc)(old_block, size);
    if (unlikely(!block)) return count_failure(size);
    fast_tally(cell, size);
    cell_add(&cell->values[HEAP_FREES], old_block != NULL);
    return block;
}

HOOK(void *, reallocarray, (void *old_block, size_t count, size_t size)) {
    RETURN_REALLOCATED(NEXT(reallocarray)(old_block, count, size), old_block,
                       saturated_product(count, size));
}

__attribute__((noinline)) static void slow_free(void *block) {
    accesses_before_release(block);
    if (shim_records() && this_thread.fast->cell != &discarded_tallies)
        heap_freeing_malloc_block(block);
    NEXT(free)(block);
}

HOOK(void, free, (void *block)) {
    if (!block) return;
    if (!fast_freeing(block)) return slow_free(block);
    NEXT(free)(block);
}

/* C23 allows these two to ignore the size. They call free by its name, so that a program that
 * defines its own free gets the block. */
HOOK(void, free_sized, (void *block, size_t size UNUSED)) { free(block); }

HOOK(void, free_aligned_sized, (void *block, size_t alignment UNUSED, size_t size UNUSED)) {
    free(block);
}
