/* The C allocation functions, each forwarded to the next allocator: glibc's, jemalloc, tcmalloc. */
#include <dlfcn.h>
#include <malloc.h>
#include <stdlib.h>

#include "../heap/accesses.h"
#include "../modules/loader.h"
#include "shim.h"

enum shim_state shim_state;
struct cell_record unread_cell;

extern size_t __sanitizer_get_allocated_size(const void *block) __attribute__((weak));

/* Before glibc 2.34, dlsym calls calloc, and copes when that fails. */
static void *no_calloc_yet(size_t count UNUSED, size_t size UNUSED) { return NULL; }

static struct {
    void *(*malloc)(size_t);
    void *(*calloc)(size_t, size_t);
    void *(*realloc)(void *, size_t);
    void *(*reallocarray)(void *, size_t, size_t);
    void (*free)(void *);
    int (*posix_memalign)(void **, size_t, size_t);
    void *(*aligned_alloc)(size_t, size_t);
    void *(*memalign)(size_t, size_t);
    void *(*valloc)(size_t);
    void *(*pvalloc)(size_t);
} next = {.calloc = no_calloc_yet};

/* Whether the next malloc or realloc may call one of ours. glibc's are known not to. */
static uint64_t may_nest = true;

#define RESOLVE(name) (next.name = dlsym(RTLD_NEXT, #name))

void shim_resolve(void) {
    int saved = errno;
    shim_state = SHIM_FORWARDING;
    RESOLVE(free);
    RESOLVE(malloc);
    RESOLVE(calloc);
    RESOLVE(realloc);
    RESOLVE(reallocarray);
    RESOLVE(posix_memalign);
    RESOLVE(aligned_alloc);
    RESOLVE(memalign);
    RESOLVE(valloc);
    RESOLVE(pvalloc);
    may_nest = (void *)next.malloc != dlsym(RTLD_NEXT, "__libc_malloc") ||
               (void *)next.realloc != dlsym(RTLD_NEXT, "__libc_realloc");
    shim_resolve_loader();
    shim_resolve_operators(next.malloc);
    /* A sanitizer allocates while its wrappers of libc do not work yet, and would later take our
     * atomics for races. */
    if (!__sanitizer_get_allocated_size) {
        session_prepare();
        session_add_flags(SEGMENT_SHIM);
        accesses_prepare(next.malloc);
        shim_count_closings();
        shim_state = SHIM_RECORDING;
    }
    errno = saved;
}

/* Macros, because CALLER must expand in the function that the program called. The loader calls
 * calloc once it has mapped a library, so that is when a sampled process notices one. */
#define RETURN_RECORDED(allocation, size)                                                          \
    do {                                                                                           \
        if (!shim_records()) return allocation;                                                    \
        bool is_fast = fast_may_allocate(size) && !loader_has_changed();                           \
        struct outer_call call = outer_call_begin();                                               \
        void *block = allocation;                                                                  \
        outer_call_end(call);                                                                      \
        if (!is_fast || !fast_allocated(call.fast, call.mark, block, size))                        \
            heap_allocated(&malloc_heap, call.mark, block, size, &CALLER());                       \
        return block;                                                                              \
    } while (0)

#define RETURN_MOVED(reallocation, old_block, size)                                                \
    do {                                                                                           \
        if (!shim_records()) return reallocation;                                                  \
        bool is_fast = fast_may_allocate(size) && !sample_table_may_hold(old_block);               \
        accesses_before_release(old_block);                                                        \
        if (!is_fast) heap_move_begin(&malloc_heap, old_block);                                    \
        struct outer_call call = outer_call_begin();                                               \
        void *block = reallocation;                                                                \
        outer_call_end(call);                                                                      \
        if (is_fast && fast_allocated(call.fast, call.mark, block, size))                          \
            cell_add(&call.cell->values[HEAP_FREES], old_block != NULL);                           \
        else                                                                                       \
            heap_move_end(&malloc_heap, call.mark, old_block, block, size, &CALLER());             \
        return block;                                                                              \
    } while (0)

static size_t saturated_product(size_t count, size_t size) {
    size_t product;
    return __builtin_mul_overflow(count, size, &product) ? SIZE_MAX : product;
}

__attribute__((noinline)) static void *slow_malloc(size_t size) {
    RETURN_RECORDED(next.malloc(size), size);
}

/* A failure needs no stack that starts in the program. */
COLD static void *count_failure(size_t size) {
    heap_allocated(&malloc_heap, heap_mark(), NULL, size, &CALLER());
    return NULL;
}

/* Apart from its other ways, which it jumps to, so that it has few registers to save. */
EXPORT void *malloc(size_t size) {
    struct cell_record *cell;
    if (!fast_count_down(size, may_nest, &cell)) return slow_malloc(size);
    void *block = next.malloc(size);
    if (unlikely(!block)) return count_failure(size);
    fast_tally(cell, size);
    return block;
}

EXPORT void *calloc(size_t count, size_t size) {
    RETURN_RECORDED(next.calloc(count, size), saturated_product(count, size));
}

EXPORT void *aligned_alloc(size_t alignment, size_t size) {
    RETURN_RECORDED(next.aligned_alloc(alignment, size), size);
}

EXPORT void *memalign(size_t alignment, size_t size) {
    RETURN_RECORDED(next.memalign(alignment, size), size);
}

EXPORT void *valloc(size_t size) { RETURN_RECORDED(next.valloc(size), size); }

EXPORT void *pvalloc(size_t size) { RETURN_RECORDED(next.pvalloc(size), size); }

EXPORT int posix_memalign(void **block, size_t alignment, size_t size) {
    if (!shim_records()) return next.posix_memalign(block, alignment, size);
    bool is_fast = fast_may_allocate(size);
    struct outer_call call = outer_call_begin();
    int error = next.posix_memalign(block, alignment, size);
    outer_call_end(call);
    void *given = error ? NULL : *block;
    if (!is_fast || !fast_allocated(call.fast, call.mark, given, size))
        heap_allocated(&malloc_heap, call.mark, given, size, &CALLER());
    return error;
}

__attribute__((noinline)) static void *slow_realloc(void *old_block, size_t size) {
    RETURN_MOVED(next.realloc(old_block, size), old_block, size);
}

EXPORT void *realloc(void *old_block, size_t size) {
    struct cell_record *cell;
    if (unlikely(!this_thread.fast->cell) || unlikely(sample_table_may_hold(old_block)) ||
        !fast_count_down(size, may_nest, &cell))
        return slow_realloc(old_block, size);
    void *block = next.realloc(old_block, size);
    if (unlikely(!block)) return count_failure(size);
    fast_tally(cell, size);
    cell_add(&cell->values[HEAP_FREES], old_block != NULL);
    return block;
}

EXPORT void *reallocarray(void *old_block, size_t count, size_t size) {
    RETURN_MOVED(next.reallocarray(old_block, count, size), old_block,
                 saturated_product(count, size));
}

__attribute__((noinline)) static void slow_free(void *block) {
    accesses_before_release(block);
    if (shim_records() && this_thread.fast->cell != &unread_cell) heap_freeing_malloc_block(block);
    next.free(block);
}

EXPORT void free(void *block) {
    if (!block) return;
    if (!fast_freeing(block)) return slow_free(block);
    next.free(block);
}

/* C23 lets these be plain free, and the next allocator may not have them. */
EXPORT void free_sized(void *block, size_t size UNUSED) { free(block); }

EXPORT void free_aligned_sized(void *block, size_t alignment UNUSED, size_t size UNUSED) {
    free(block);
}

/* AddressSanitizer refuses to start behind another malloc, though this one only forwards to it. */
EXPORT const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
