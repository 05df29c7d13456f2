/* Makes memory whose resident size is known exactly. */
#pragma once

#include <sys/mman.h>
#include <sys/prctl.h>

#include "../common.h"

enum { PAGE = 4096, KIB = 1024, MIB = 1024 * KIB };
enum { USABLE = PROT_READ | PROT_WRITE, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS };

/* With huge pages, touching one byte could make 2 MiB resident. */
__attribute__((constructor)) static void do_without_huge_pages(void) {
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
}

static inline __attribute__((always_inline)) char *touched(void *start, size_t size) {
    CHECK(start && start != MAP_FAILED);
    return used(memset(used(start), 1, size));
}

/* A macro, so that the caller is the innermost frame of the mapping's stack. */
#define MAP(size) touched(mmap(NULL, size, USABLE, ANONYMOUS, -1, 0), size)
#define ALLOCATE(size) touched(malloc(size), size)
