/* A library that allocates while the loader starts it. */
#include "../common.h"

KEEP __attribute__((constructor)) static void construct(void) { used(malloc(1701)); }
