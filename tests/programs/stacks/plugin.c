/* Leaks from a function that is named at build time, and whose frame has a size set then too. */
#include "../common.h"

#ifndef NAME
#define NAME plugin_leak
#define FRAME 16
#endif

KEEP static void *NAME(size_t size) {
    char padding[FRAME];
    used(padding);
    return used(malloc(size));
}

void *plugin_entry(size_t size) { return used(NAME(size)); }
