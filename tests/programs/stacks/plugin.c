/* A plugin that leaks a block. -DNAME names the leaking function and -DFRAME sizes its stack frame,
 * so that two builds can have the same addresses but different names and unwind rules. */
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
