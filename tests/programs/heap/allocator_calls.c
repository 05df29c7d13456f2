/* Calls the functions that jemalloc, tcmalloc and mimalloc offer beside the standard ones. They
 * are declared weak, so that one program serves whichever allocator it is started with. */
#include <dlfcn.h>
#include <stdint.h>

#include "../common.h"

#define WEAK __attribute__((weak))
enum { PAIRS = 1000 };

WEAK void *mallocx(size_t, int), *rallocx(void *, size_t, int);
WEAK size_t xallocx(void *, size_t, size_t, int);
WEAK void dallocx(void *, int), sdallocx(void *, size_t, int);
WEAK int mallctl(const char *, void *, size_t *, void *, size_t);

/* Each of these three leaves one block of each size from 101 up, and frees all others. */
KEEP static void jemalloc(NO_ARGUMENTS) {
    for (int i = 0; i < PAIRS; i++) {
        sdallocx(used(malloc(1000)), 1000, 0);
        dallocx(used(calloc(1, 1000)), 0);
        free(used(mallocx(1000, 0)));
    }
    used(mallocx(101, 0));
    used(rallocx(used(malloc(5000)), 102, 0));
    CHECK(xallocx(used(malloc(100)), 103, 0, 0) >= 103);
    CHECK(xallocx(used(malloc(104)), 1 << 20, 0, 0) < 1 << 20);
}

WEAK void *tc_malloc(size_t), *tc_calloc(size_t, size_t), *tc_realloc(void *, size_t),
    *tc_memalign(size_t, size_t), *tc_new(size_t), *tc_newarray_aligned(size_t, size_t);
WEAK int tc_posix_memalign(void **, size_t, size_t);
WEAK void tc_free(void *), tc_free_sized(void *, size_t), tc_delete_sized(void *, size_t);

KEEP static void tcmalloc(NO_ARGUMENTS) {
    for (int i = 0; i < PAIRS; i++) {
        tc_free_sized(used(malloc(1000)), 1000);
        tc_delete_sized(used(tc_new(1000)), 1000);
        free(used(tc_malloc(1000)));
    }
    void *block;
    tc_free(NULL);
    used(tc_calloc(101, 1));
    used(tc_realloc(used(malloc(5000)), 102));
    used(tc_memalign(64, 103));
    CHECK(tc_posix_memalign(&block, 64, 104) == 0);
    used(tc_newarray_aligned(105, 64));
}

WEAK void *mi_malloc(size_t), *mi_calloc(size_t, size_t), *mi_reallocf(void *, size_t),
    *mi_zalloc_aligned_at(size_t, size_t, size_t), *mi_strndup(const char *, size_t),
    *mi_recalloc_aligned(void *, size_t, size_t, size_t), *mi_expand(void *, size_t),
    *mi_wcsdup(const uint16_t *), *mi_realpath(const char *, char *), *mi_heap_new(void),
    *mi_heap_malloc(void *, size_t), *mi_heap_malloc_aligned(void *, size_t, size_t),
    *mi_heap_malloc_aligned_at(void *, size_t, size_t, size_t), *mi_heap_set_default(void *),
    *mi_heap_recalloc_aligned_at(void *, void *, size_t, size_t, size_t, size_t);
WEAK int mi_reallocarr(void *, size_t, size_t), mi_dupenv_s(char **, size_t *, const char *);
WEAK void mi_free(void *), mi_cfree(void *), mi_heap_destroy(void *), mi_heap_delete(void *);

KEEP static void mimalloc(NO_ARGUMENTS) {
    for (int i = 0; i < PAIRS; i++) {
        mi_free(used(malloc(1000)));
        mi_cfree(used(mi_calloc(10, 100)));
        free(used(mi_malloc(1000)));
    }
    char text[4096] = "";
    uint16_t wide[53] = {[0 ... 51] = 'w'};
    mi_cfree(text);
    CHECK(mi_realpath("/", text) == text);
    memset(text, 'x', 200);
    used(mi_malloc(101));
    used(mi_zalloc_aligned_at(102, 64, 8));
    used(mi_strndup(text, 102));
    used(mi_recalloc_aligned(used(mi_malloc(5000)), 13, 8, 256));
    CHECK(mi_expand(used(mi_malloc(100)), 105));
    CHECK(memcmp(mi_wcsdup(wide), wide, sizeof wide) == 0);
    void *block = used(mi_malloc(5000)), *heap = mi_heap_new();
    CHECK(mi_reallocarr(&block, 107, 1) == 0);
    used(mi_heap_recalloc_aligned_at(heap, used(mi_heap_malloc(heap, 5000)), 54, 2, 64, 16));
    mi_heap_delete(heap); /* which keeps the blocks */
    CHECK(!mi_reallocf(used(mi_malloc(5000)), SIZE_MAX / 2));
    char *value;
    CHECK(mi_dupenv_s(&value, NULL, "LD_PRELOAD") == 0 && value);
    mi_free(value);
}

KEEP static void destroy_heap(NO_ARGUMENTS) {
    void *heap = mi_heap_new(), *other = mi_heap_new();
    used(mi_heap_malloc(other, 101));
    for (size_t i = 1; i <= PAIRS; i++) {
        used(mi_heap_malloc(heap, i));
        used(mi_heap_malloc_aligned(heap, i, 16 << i % 8));
        used(mi_heap_malloc_aligned_at(heap, 100 + i, 64, 24));
        mi_free(used(mi_heap_malloc(heap, i)));
    }
    used(mi_heap_malloc(heap, 40 << 20));
    void *usual = mi_heap_set_default(heap);
    used(aligned_alloc(512, 1536));
    mi_heap_set_default(usual);
    mi_heap_destroy(heap);
}

static void reset_arena(NO_ARGUMENTS) {
    unsigned arena;
    char control[64];
    CHECK(mallctl("arenas.create", &arena, &(size_t){sizeof arena}, NULL, 0) == 0);
    snprintf(control, sizeof control, "arena.%u.reset", arena);
    CHECK(mallctl(control, NULL, NULL, NULL, 0) == 0);
}

/* Prints which allocators a program would believe that it has. */
static void probe(NO_ARGUMENTS) {
    const char *names[] = {"sdallocx", "tc_malloc", "mi_malloc"};
    void *weak[] = {sdallocx, tc_malloc, mi_malloc};
    for (size_t i = 0; i < 3; i++) {
        CHECK(dlsym(RTLD_DEFAULT, names[i]) == weak[i]);
        if (weak[i]) puts(names[i]);
    }
}

/* Frees through a pointer from the allocator's own handle, as Python's ctypes would. */
KEEP static void by_handle(NO_ARGUMENTS) {
    void (*release)(void *, int) = dlsym(dlopen("libjemalloc.so.2", RTLD_LAZY), "dallocx");
    release(used(malloc(1000)), 0);
    used(malloc(101));
}

SCENARIOS(SCENARIO(jemalloc), SCENARIO(tcmalloc), SCENARIO(mimalloc), SCENARIO(destroy_heap),
          SCENARIO(reset_arena), SCENARIO(probe), SCENARIO(by_handle))
