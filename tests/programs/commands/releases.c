/* Two releases of one program, chosen with -DRELEASE, for the tests of `diff`. In the second, every
 * line has moved, `handle` keeps more, `cache` keeps less, and `audit` is new.
 *
 * With an argument N, it also keeps a block at each of N further call stacks. */
#include "../common.h"

#if RELEASE == 2
#line 100
KEEP static void audit(void) { used(malloc(70)); }
#endif

static void *get(size_t size) { return used(malloc(size)); }

KEEP static void handle(void) {
    for (int i = 0; i < 10 * RELEASE; i++) get(100);
}

KEEP static void cache(void) { get(6000 / RELEASE); }
KEEP static void settings(void) { used(strdup("unchanged")); }

KEEP static void branch(unsigned long path) {
    if (path == 1)
        get(16);
    else if (path % 2)
        branch(path / 2), used(NULL);
    else
        branch(path / 2), used(&path);
    used(NULL);
}

int main(int count, char **arguments) {
    settings(), cache(), handle();
#if RELEASE == 2
    audit();
#endif
    if (count == 1) return 0;
    for (long i = 1; i <= atol(arguments[1]); i++) branch((unsigned long)i);
    checkpoint("started");
    handle();
    checkpoint("grown");
    return 0;
}
