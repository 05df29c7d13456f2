/* Programs that still use something at their exit in a way that is easily taken for a leak. */
#include <malloc.h>
#include <stdatomic.h>
#include <sys/wait.h>

#include "../common.h"

static const size_t sizes[] = {4, 33, 130, 3330, 200001};
static void **volatile tables[sizeof sizes / sizeof *sizes];
static atomic_int ready;

/* The only pointer to each child lies beyond the size that was asked for. */
KEEP static void fill_spare_bytes(size_t child_size) {
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        tables[i][malloc_usable_size(tables[i]) / sizeof(void *) - 1] = malloc(child_size);
}

KEEP static void lose(size_t size) { used(malloc(size)); }

static void spare_bytes(NO_ARGUMENTS) {
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) tables[i] = malloc(sizes[i]);
    fill_spare_bytes(700);
    if (fork() == 0) return fill_spare_bytes(900); /* in blocks that it has inherited */
    CHECK(wait(NULL) > 0);
    lose(5000);
}

static void *end_at_once(void *unused) { return unused; }

static void *be_about_to_join(void *unused) {
    pthread_t worker;
    clockid_t clock;
    CHECK(pthread_create(&worker, NULL, end_at_once, NULL) == 0);
    while (pthread_getcpuclockid(worker, &clock) == 0) usleep(1000); /* fails once it has ended */
    ready = 1;
    pause();
    pthread_join(worker, NULL);
    return unused;
}

static void about_to_join(NO_ARGUMENTS) {
    pthread_t manager;
    CHECK(pthread_create(&manager, NULL, be_about_to_join, NULL) == 0);
    while (!ready) usleep(1000);
}

SCENARIOS(SCENARIO(spare_bytes), SCENARIO(about_to_join))
