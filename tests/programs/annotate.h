/* Reports allocations, frees and reallocations through ITT's heap calls, without making them. The
 * agent never touches a block, so the addresses can be invented. */
#pragma once

#include <ittnotify.h>
#include <stdint.h>

#include "common.h"

#define ANNOTATION static inline __attribute__((always_inline))

ANNOTATION void allocated(__itt_heap_function heap, uintptr_t address, size_t size) {
    void *block = (void *)address;
    __itt_heap_allocate_begin(heap, size, 0);
    __itt_heap_allocate_end(heap, &block, size, 0);
}

ANNOTATION void freed(__itt_heap_function heap, uintptr_t address) {
    __itt_heap_free_begin(heap, (void *)address);
    __itt_heap_free_end(heap, (void *)address);
}

ANNOTATION void reallocated(__itt_heap_function heap, uintptr_t from, uintptr_t to, size_t size) {
    void *block = (void *)to;
    __itt_heap_reallocate_begin(heap, (void *)from, size, 0);
    __itt_heap_reallocate_end(heap, (void *)from, &block, size, 0);
}
