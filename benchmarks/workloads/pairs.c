/* pairs HELD_MIB: measures the time that the shim adds to a malloc and its free.
 *
 * Short bursts through the shim alternate with bursts that call glibc directly, so that changes in
 * the machine's speed affect both alike. Before that, it allocates HELD_MIB and keeps it. Every
 * free must check whether its block is a sample, and a large heap has more samples to rule out.
 *
 * It prints the median nanoseconds of a direct pair, the median that the shim adds, and the number
 * of pairs that went through the shim. With a second argument, it measures once for each line of
 * its input, so that the agent can be attached and detached in between. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { WINDOW = 4096, BURST = 100000, ROUNDS = 301, HELD_BLOCK = 64 << 10 };

void *__libc_malloc(size_t size);
void __libc_free(void *block);

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

__attribute__((noipa)) static double burst(void **live, void *(*allocate)(size_t),
                                           void (*release)(void *)) {
    static uint64_t random = 88172645463325252ULL;
    double started = now();
    for (int i = 0; i < BURST; i++) {
        random ^= random << 13, random ^= random >> 7, random ^= random << 17;
        void **place = &live[(random >> 20) % WINDOW];
        release(*place);
        *place = allocate(16 + 16 * ((random >> 40) % 16));
    }
    return (now() - started) / BURST;
}

static int rising(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values) {
    qsort(values, ROUNDS, sizeof *values, rising);
    return values[ROUNDS / 2];
}

__attribute__((noipa)) static void measure(void) {
    static void *direct[WINDOW], *shimmed[WINDOW];
    static double bare[ROUNDS], added[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        bare[round] = burst(direct, __libc_malloc, __libc_free);
        added[round] = burst(shimmed, malloc, free) - bare[round];
    }
    printf("%.2f %.2f %d\n", median(bare), median(added), ROUNDS * BURST);
    fflush(stdout);
}

int main(int count, char **arguments) {
    static void *volatile held __attribute__((used));
    if (count < 2) return 2;
    for (long i = 0; i < atol(arguments[1]) * ((1 << 20) / HELD_BLOCK); i++) held = malloc(HELD_BLOCK);
    if (count == 2) measure();
    for (char line[8]; count > 2 && fgets(line, sizeof line, stdin);) measure();
    return 0;
}
