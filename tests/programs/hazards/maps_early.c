/* A library that maps memory before the agent's constructor has run, as allocators do. */
#include <sys/mman.h>

#include "../common.h"

__attribute__((constructor)) static void map_early(void) {
    void *page = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(page != MAP_FAILED && munmap(page, 4096) == 0);
    puts("mapped");
}
