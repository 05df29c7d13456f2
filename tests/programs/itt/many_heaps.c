/* Two calls that lie a few bytes apart allocate from every pair of 64 heaps. */
#include "../annotate.h"

enum { HEAPS = 64, ROUNDS = 20 };

KEEP static void allocate_two(__itt_heap_function first, __itt_heap_function second) {
    static void *blocks[] = {(void *)0x1000, (void *)0x2000};
    __itt_heap_allocate_end(first, &blocks[0], 16, 0);
    __itt_heap_allocate_end(second, &blocks[1], 16, 0);
    used(NULL);
}

int main(void) {
    __itt_heap_function heaps[HEAPS];
    for (int i = 0; i < HEAPS; i++) {
        char name[16];
        snprintf(name, sizeof name, "class%d", i);
        heaps[i] = __itt_heap_function_create("get", name);
    }
    for (int step = 0; step < ROUNDS * HEAPS * HEAPS; step++) {
        __itt_heap_function first = heaps[step / HEAPS % HEAPS], second = heaps[step % HEAPS];
        allocate_two(first, second);
        freed(first, 0x1000);
        freed(second, 0x2000);
    }
}
