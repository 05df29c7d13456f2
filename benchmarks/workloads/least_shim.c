/* The cheapest malloc shim that could keep exact totals, as a baseline for the cost of sampled
 * mode. It forwards each call, tests the result, and adds to three thread-local counters. It takes
 * no samples, and nothing reads the counters. */
#include <stddef.h>

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void __libc_free(void *block);

static _Thread_local volatile size_t allocations __attribute__((tls_model("initial-exec"))),
    bytes __attribute__((tls_model("initial-exec"))),
    frees __attribute__((tls_model("initial-exec")));

void *malloc(size_t size) {
    void *block = __libc_malloc(size);
    if (block) allocations++, bytes += size;
    return block;
}

void *calloc(size_t count, size_t size) {
    void *block = __libc_calloc(count, size);
    if (block) allocations++, bytes += count * size;
    return block;
}

void *realloc(void *old_block, size_t size) {
    void *block = __libc_realloc(old_block, size);
    if (block) allocations++, bytes += size;
    if (block && old_block) frees++;
    return block;
}

void free(void *block) {
    if (block) frees++;
    __libc_free(block);
}
