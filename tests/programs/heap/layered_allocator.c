/* An allocator whose functions call each other by their public names. The shim thus sees each
 * allocation twice, and must count it once. */
#include <dlfcn.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

void *malloc(size_t size) { return memalign(16, size); }

void *calloc(size_t count, size_t size) {
    void *block = __builtin_mul_overflow(count, size, &size) ? NULL : malloc(size);
    return block ? memset(block, 0, size) : NULL;
}

void *realloc(void *old_block, size_t size) {
    size_t old_size = old_block ? malloc_usable_size(old_block) : 0;
    void *block = size || !old_block ? malloc(size) : NULL;
    if (block && old_block) memcpy(block, old_block, old_size < size ? old_size : size);
    if (block || !size) free(old_block);
    return block;
}

/* operator new and the sized operator delete. */
void *_Znwm(size_t size) {
    /* A huge request must throw, which only the C++ runtime's operator can do. */
    return size < 1 << 30 ? malloc(size) : ((void *(*)(size_t))dlsym(RTLD_NEXT, "_Znwm"))(size);
}

void _ZdlPvm(void *block, size_t size __attribute__((unused))) { free(block); }
