/* The least that any shim with exact totals must do: forward, look at the result, and add to three
 * tallies of its thread. It samples nothing, and nobody reads it. */
#include <stddef.h>

void *__libc_malloc(size_t size);
void __libc_free(void *block);

static _Thread_local volatile size_t allocations __attribute__((tls_model("initial-exec"))),
    bytes __attribute__((tls_model("initial-exec"))),
    frees __attribute__((tls_model("initial-exec")));

void *malloc(size_t size) {
    void *block = __libc_malloc(size);
    if (block) allocations++, bytes += size;
    return block;
}

void free(void *block) {
    if (block) frees++;
    __libc_free(block);
}
