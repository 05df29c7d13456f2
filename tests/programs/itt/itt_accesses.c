/* Reports known numbers of memory accesses through ITT. The blocks lie close together, and some
 * inside others, so that an access that is counted for the wrong one shows. */

#include "../annotate.h"

/* The legacy header must be included after <ittnotify.h>, which annotate.h includes. */
#include <legacy/ittnotify.h>

static __itt_heap_function pool, slabs, silent;

#define SITE(name, heap)                                                                           \
    KEEP static void name(uintptr_t address, size_t size) { allocated(heap, address, size); }
SITE(slab, slabs)
SITE(reused, pool)
SITE(neighbour, pool)
SITE(untouched, pool)
SITE(shared, pool)
SITE(unannotated, silent)

enum { BASE = 0x100000 };

static void *read_shared(void *unused) {
    for (int i = 0; i < 5000; i++) __itt_memory_read((void *)(BASE + 4096 + 8 * (uintptr_t)i), 8);
    return unused;
}

int main(void) {
    pool = __itt_heap_function_create("get", "pool");
    slabs = __itt_heap_function_create("get", "slabs");
    silent = __itt_heap_function_create("get", "silent");
    slab(BASE, 1 << 20);
    neighbour(BASE + 12, 12);
    untouched(BASE + 24, 12);
    shared(BASE + 4096, 40000);
    unannotated(0x100, 10);
    for (int round = 1; round <= 3; round++) {
        reused(BASE, 12);
        for (int i = 0; i < 100 * round; i++) __itt_memory_read((void *)(BASE + 8), 4);
        __itt_heap_internal_access_begin();
        __itt_heap_internal_access_begin();
        __itt_heap_internal_access_end();
        __itt_memory_write((void *)BASE, 8);
        /* Accesses inside the allocator are not counted, but that holds only for this thread. */
        if (round == 1) in_threads(2, read_shared);
        __itt_heap_internal_access_end();
        freed(pool, BASE);
        __itt_memory_write((void *)BASE, 8);
        __itt_memory_update((void *)(BASE + 12), 4);
        if (round == 2) checkpoint("midway");
    }
    return 0;
}
