/* Loses a block through a wrapper of malloc, and one in main. With an argument it loses one more,
 * through the same wrapper. */
#include "../common.h"

KEEP static void *xmalloc(size_t size) { return used(malloc(size)); }
KEEP static void known_leak(void) { used(xmalloc(5)); }
KEEP static void new_leak(void) { used(xmalloc(7)); }

int main(int count, NO_ARGUMENTS) {
    used(malloc(6));
    known_leak();
    if (count > 1) new_leak();
}
