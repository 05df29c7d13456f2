/* A library that allocates while the loader starts it, and while it binds a function. */
#include "../common.h"

static void implementation(void) {}

KEEP static void (*choose(void))(void) {
    used(malloc(1702));
    return implementation;
}

void bound_lazily(void) __attribute__((ifunc("choose")));

KEEP __attribute__((constructor)) static void construct(void) {
    bound_lazily();
    used(malloc(1701));
}
