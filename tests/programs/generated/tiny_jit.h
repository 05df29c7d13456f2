/* The smallest just-in-time compiler: each piece of code that it makes calls its argument. */
#pragma once

#include <sys/mman.h>

#include "../common.h"

typedef void generated_code(void (*call)(void));

enum { CODE_BYTES = 16, RETURN_OFFSET = 6 };

static inline char *code_space(size_t pieces) {
    char *space = mmap(NULL, pieces * CODE_BYTES, PROT_READ | PROT_WRITE | PROT_EXEC,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(space != MAP_FAILED);
    return space;
}

static inline char *compile(char *place) {
    /* push %rbp; mov %rsp, %rbp; call *%rdi; pop %rbp; ret */
    return memcpy(place, "\x55\x48\x89\xe5\xff\xd7\x5d\xc3", 8);
}

static size_t wanted_size;

KEEP static void allocate(void) { used(malloc(wanted_size)); }

/* Allocates a block of this size, from below the generated code. */
KEEP static void run(char *code, size_t size) {
    wanted_size = size;
    ((generated_code *)code)(allocate);
    used(NULL);
}
