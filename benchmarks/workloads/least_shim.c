/* The cheapest malloc shim that could keep exact totals, as a baseline for the cost of sampled
 * mode. It forwards each call, tests the result, and adds to three thread-local counters. It takes
 * no samples, and nothing reads the counters. */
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
