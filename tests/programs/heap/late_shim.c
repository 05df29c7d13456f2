/* Has its own malloc, so the first calls that reach the shim are two threads' calls of dlopen. */
#include <dlfcn.h>
#include <stdatomic.h>

#include "../common.h"

void *__libc_malloc(size_t size), *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size), __libc_free(void *block);

void *malloc(size_t size) { return __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return __libc_calloc(count, size); }
void *realloc(void *block, size_t size) { return __libc_realloc(block, size); }
void free(void *block) { __libc_free(block); }

static void *open_together(void *unused) {
    static atomic_int arrived;
    for (arrived++; arrived < 2;) {}
    CHECK(dlopen("libm.so.6", RTLD_NOW));
    return unused;
}

int main(void) { in_threads(2, open_together); }
