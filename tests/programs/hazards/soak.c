/* soak FILE SEED: two threads allocate and free at random until SIGTERM, and check that their
 * blocks' contents stay intact. Each thread keeps its true figures in FILE, so that the test has
 * them even after a SIGKILL. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>

#include "../common.h"

enum { THREADS = 2, PLACES = 512, SMALLEST = 64, SIZES = 4000 };

static volatile struct truth {
    uint64_t allocations, frees, live_bytes;
} *truths;
static volatile sig_atomic_t stopping;
static unsigned seed;

static void stop(int number) { stopping = number; }

KEEP static void *work(void *number) {
    volatile struct truth *truth = &truths[(long)number];
    size_t *blocks[PLACES] = {0};
    unsigned random = seed + (unsigned)(long)number;
    while (!stopping) {
        /* Now and then, make a burst of more events than a lane holds. */
        for (int steps = rand_r(&random) % 600 ? 30 : 60000; steps--;) {
            size_t **place = &blocks[rand_r(&random) % PLACES];
            size_t size = SMALLEST + (size_t)rand_r(&random) % SIZES,
                   old_size = *place ? **place : 0;
            CHECK(!*place || (*place)[old_size / 8 - 1] == ~old_size);
            errno = EXDEV;
            if (steps % 3) free(*place);
            *place = used(steps % 3 ? malloc(size) : realloc(*place, size));
            CHECK(*place && errno == EXDEV);
            **place = size;
            (*place)[size / 8 - 1] = ~size;
            truth->allocations++;
            truth->frees += old_size != 0;
            truth->live_bytes += size - old_size;
        }
        usleep(30 * 1000);
    }
    return NULL;
}

int main(int count, char **arguments) {
    CHECK(count == 3);
    seed = (unsigned)atoi(arguments[2]);
    truths = mmap(NULL, THREADS * sizeof *truths, PROT_READ | PROT_WRITE, MAP_SHARED,
                  open(arguments[1], O_RDWR), 0);
    signal(SIGTERM, stop);
    pthread_t second;
    CHECK(pthread_create(&second, NULL, work, (void *)1) == 0);
    checkpoint("started");
    work(NULL);
    return pthread_join(second, NULL);
}
