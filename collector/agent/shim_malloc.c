/* The C allocation functions, each forwarded to the next allocator: glibc's, jemalloc, tcmalloc. */
#include <dlfcn.h>
#include <malloc.h>
#include <stdlib.h>

#include "shim.h"

enum shim_state shim_state;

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
    shim_resolve_loader();
    shim_resolve_operators(next.malloc);
    /* A sanitizer allocates while its wrappers of libc do not work yet, and would later take our
     * atomics for races. */
    if (!__sanitizer_get_allocated_size) {
        session_prepare();
        session_add_flags(SEGMENT_SHIM);
        shim_state = SHIM_RECORDING;
    }
    errno = saved;
}

/* A macro, because CALLER must expand in the exported function itself. */
#define RETURN_RECORDED(allocation, size)                                                          \
    do {                                                                                           \
        if (!shim_records()) return allocation;                                                    \
        uint32_t mark = heap_mark();                                                               \
        void *block = allocation;                                                                  \
        if (!heap_quick_allocated(mark, block, size))                                              \
            heap_allocated(&malloc_heap, mark, block, size, &CALLER());                            \
        return block;                                                                              \
    } while (0)

#define RETURN_MOVED(reallocation, old_block, size)                                                \
    do {                                                                                           \
        if (!shim_records()) return reallocation;                                                  \
        struct caller caller = CALLER();                                                           \
        uint32_t mark = heap_mark();                                                               \
        heap_move_begin(&malloc_heap, old_block);                                                  \
        void *block = reallocation;                                                                \
        heap_move_end(&malloc_heap, mark, old_block, block, size, &caller);                        \
        return block;                                                                              \
    } while (0)

static size_t saturated_product(size_t count, size_t size) {
    size_t product;
    return __builtin_mul_overflow(count, size, &product) ? SIZE_MAX : product;
}

EXPORT void *malloc(size_t size) { RETURN_RECORDED(next.malloc(size), size); }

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
    struct caller caller = CALLER();
    uint32_t mark = heap_mark();
    int error = next.posix_memalign(block, alignment, size);
    heap_allocated(&malloc_heap, mark, error ? NULL : *block, size, &caller);
    return error;
}

EXPORT void *realloc(void *old_block, size_t size) {
    RETURN_MOVED(next.realloc(old_block, size), old_block, size);
}

EXPORT void *reallocarray(void *old_block, size_t count, size_t size) {
    RETURN_MOVED(next.reallocarray(old_block, count, size), old_block,
                 saturated_product(count, size));
}

EXPORT void free(void *block) {
    if (!block) return;
    if (!heap_quick_freeing(block) && shim_records()) heap_freeing_malloc_block(block);
    next.free(block);
}

/* C23 lets these be plain free, and the next allocator may not have them. */
EXPORT void free_sized(void *block, size_t size UNUSED) { free(block); }

EXPORT void free_aligned_sized(void *block, size_t alignment UNUSED, size_t size UNUSED) {
    free(block);
}

/* AddressSanitizer refuses to start behind another malloc, though this one only forwards to it. */
EXPORT const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
