/* A slow leak beside a far larger cache that fills at once and turns over, a pool that fills and
 * stays, and a queue that is emptied again and again.
 *
 * A busy machine runs the steps at an uneven pace. So that a test can still tell each block's true
 * age, the Unix time at which each step begins is appended, as a double, to the file named by the
 * first argument, if there is one. */
#include <fcntl.h>
#include <time.h>

#include "../common.h"

enum { CACHED = 2000, QUEUED = 150, STEP_MICROSECONDS = 10000 };

static void *volatile kept, *cache[CACHED], *queue[QUEUED];

KEEP static void leak(void) { kept = used(malloc(256)); }

KEEP static void refresh_cache(unsigned entry) {
    free(cache[entry % CACHED]);
    cache[entry % CACHED] = used(malloc(4096));
}

KEEP static void fill_pool(void) { kept = used(malloc(65536)); }

KEEP static void enqueue(unsigned step) {
    for (int i = 0; step % QUEUED == 0 && i < QUEUED; i++) free(queue[i]), queue[i] = NULL;
    queue[step % QUEUED] = used(malloc(8192));
}

static void log_time(int file) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    double seconds = (double)now.tv_sec + (double)now.tv_nsec / 1e9;
    CHECK(write(file, &seconds, sizeof seconds) == sizeof seconds);
}

int main(int count, char **arguments) {
    int times = open(count > 1 ? arguments[1] : "/dev/null", O_WRONLY | O_CREAT | O_APPEND, 0600);
    for (unsigned step = 0;; step++) {
        log_time(times);
        leak();
        for (unsigned i = 0; i < 20; i++) refresh_cache(20 * step + i);
        if (step < 150) fill_pool();
        enqueue(step);
        usleep(STEP_MICROSECONDS);
    }
}
