/* Brings its own allocator, as a program with jemalloc linked in statically does. */
#include "../common.h"

static _Alignas(16) char memory[1 << 20];
static size_t taken;

void *malloc(size_t size) {
    return memory + (taken += size + 16 - size % 16) - size / 16 * 16 - 16;
}
void *calloc(size_t count, size_t size) { return malloc(count * size); }
void *realloc(void *block, size_t size) {
    return block ? memmove(malloc(size), block, size) : malloc(size);
}
void free(void *block) { used(block); }

int main(void) { return !malloc(10); }
