/* look_alike_stacks TURNS: tries to make the agent's cache of known stacks confuse one stack with
 * another.
 *
 * Each allocation is made through TURNS calls of `left` or `right`, chosen at random. Every such
 * path reaches malloc with the same stack pointer. The bits of a block's size give its path, with
 * the outermost call in the lowest bit, so the test can check each site's stack. */
#include "../common.h"

enum { VISITS = 40000, PADDING = 256 };

static void descend(size_t size, size_t turns, size_t padding);

/* The frames vary in size. That puts the return addresses in different places for each path, and
 * leaves those of earlier paths lying between them. */
#define TURN(name, share)                                                                          \
    KEEP static void name(size_t size, size_t turns, size_t padding) {                             \
        size_t taken = turns < 4 ? padding : turns < 16 ? share : 0;                               \
        char room[taken + 16];                                                                     \
        used(room);                                                                                \
        descend(size, turns >> 1, padding - taken);                                                \
        used(room);                                                                                \
    }
TURN(left, 0)
TURN(right, 64)

KEEP static void descend(size_t size, size_t turns, size_t padding) {
    if (turns == 1)
        free(used(malloc(size)));
    else
        (turns & 1 ? right : left)(size, turns, padding);
    used(NULL);
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    size_t paths = 1UL << atoi(arguments[1]);
    for (size_t visit = 0, size = paths; visit < VISITS; visit++) {
        if (rand() % 2) size = paths + (size_t)rand() % paths;
        descend(size, size, PADDING);
    }
    return 0;
}
