/* sites COUNT: keeps a block at each of COUNT call stacks, and then allocates and frees in short
 * bursts at a steady pace.
 *
 * For each byte that it reads, it prints the milliseconds of its slowest burst since the previous
 * one. That shows whether the daemon made it wait. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { BURST = 500, DIGITS = 6 };

static void *volatile kept;
static void descend(unsigned path, int depth);

#define STEP(digit)                                                                                \
    __attribute__((noipa)) static void step_##digit(unsigned path, int depth) {                    \
        descend(path, depth);                                                                      \
        kept = NULL;                                                                               \
    }
STEP(0)
STEP(1) STEP(2) STEP(3) STEP(4) STEP(5) STEP(6) STEP(7) STEP(8) STEP(9)

    static void descend(unsigned path, int depth) {
    static void (*const steps[])(unsigned, int) = {step_0, step_1, step_2, step_3, step_4,
                                                   step_5, step_6, step_7, step_8, step_9};
    if (depth)
        steps[path % 10](path / 10, depth - 1);
    else
        kept = malloc(16 + (size_t)rand() % 200);
}

static double now_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

int main(int count, char **arguments) {
    if (count != 2) return 2;
    for (unsigned path = 0; path < (unsigned)atol(arguments[1]); path++) descend(path, DIGITS);
    for (double slowest = 0;;) {
        double began = now_ms();
        for (int i = 0; i < BURST; i++) free(kept = malloc(64));
        if (now_ms() - began > slowest) slowest = now_ms() - began;
        if (!poll(&(struct pollfd){0, POLLIN, 0}, 1, 1)) continue;
        if (read(0, &(char){0}, 1) != 1) return 0;
        dprintf(1, "%.1f\n", slowest);
        slowest = 0;
    }
}
