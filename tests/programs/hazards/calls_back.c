/* An allocator whose calloc lets the program act while the shim's call of it is under way. */
#include <stddef.h>

extern void *__libc_calloc(size_t count, size_t size);

void (*during_calloc)(void);

void *calloc(size_t count, size_t size) {
    if (during_calloc) during_calloc();
    return __libc_calloc(count, size);
}
