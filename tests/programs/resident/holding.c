/* Holds known amounts of memory, under whichever allocator it is given. */
#include <dlfcn.h>
#include <malloc.h>
#include <signal.h>
#include <stdbool.h>

#include "touching.h"

enum { BLOCKS = 60000 };
static void *blocks[BLOCKS];

/* What the allocator's own statistics call in use. mimalloc keeps no such figure. */
static size_t allocators_count(void) {
    int (*jemalloc)(const char *, void *, size_t *, void *, size_t) =
        dlsym(RTLD_DEFAULT, "mallctl");
    int (*tcmalloc)(const char *, size_t *) =
        dlsym(RTLD_DEFAULT, "MallocExtension_GetNumericProperty");
    size_t count = 0, size = sizeof count;
    if (jemalloc) {
        jemalloc("epoch", NULL, NULL, &count, size);
        jemalloc("stats.allocated", &count, &size, NULL, 0);
    } else if (tcmalloc) {
        tcmalloc("generic.current_allocated_bytes", &count);
    } else if (dlsym(RTLD_DEFAULT, "mi_collect")) {
        for (int i = 0; i < BLOCKS; i++) count += malloc_usable_size(blocks[i]);
    } else {
        count = mallinfo2().uordblks + mallinfo2().hblkhd;
    }
    return count;
}

static void *fill(void *number) {
    unsigned seed = (unsigned)(long)number;
    for (long i = (long)number; i < BLOCKS; i += 2) {
        size_t size =
            i % 6000 < 2 ? 300 * KIB : 17 + (size_t)rand_r(&seed) % (i % 8 < 2 ? 6000 : 600);
        blocks[i] = ALLOCATE(size);
        touched(blocks[i], malloc_usable_size(blocks[i]));
    }
    return NULL;
}

static void *use_stack(void *barrier) {
    char buffer[3 * MIB];
    touched(buffer, sizeof buffer);
    pthread_barrier_wait(barrier);
    for (;;) pause();
    return NULL;
}

static size_t anonymous_bytes(void) {
    size_t total, of_files;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(fscanf(file, "%*u %zu %zu", &total, &of_files) == 2 && fclose(file) == 0);
    return (total - of_files) * PAGE;
}

/* Its checkpoint gives the heap in use, and all that the heap has made resident. */
static void everything(NO_ARGUMENTS) {
    static pthread_barrier_t barrier;
    pthread_t thread;
    MAP(12 * MIB);
    touched(mmap(NULL, 7 * MIB, USABLE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), 7 * MIB);
    pthread_barrier_init(&barrier, NULL, 2);
    CHECK(pthread_create(&thread, NULL, use_stack, &barrier) == 0);
    pthread_barrier_wait(&barrier);
    CHECK(pthread_create(&thread, NULL, fill, (void *)1) == 0);
    fill(0);
    pthread_join(thread, NULL);
    /* No page becomes empty, so that no allocator gives any back while the test looks. */
    for (int i = 0; i < BLOCKS; i++)
        if (i / 2 % 3 == 1 && malloc_usable_size(blocks[i]) < 1000 + (size_t)(i % 5) * 1000)
            free(blocks[i]), blocks[i] = NULL;
    char figures[64];
    snprintf(figures, sizeof figures, "%zu %zu", allocators_count(), anonymous_bytes() - 15 * MIB);
    checkpoint(figures);
}

KEEP void *keep_session(size_t size) { return ALLOCATE(size); }

/* Frees all but a few blocks, and after its first checkpoint applies the allocator's remedy. The
 * arguments are the blocks' size, and how many are freed for each that is kept. */
static void fragments(char **arguments) {
    size_t size = (size_t)atol(arguments[0]), count = 96 * MIB / size,
           step = (size_t)atol(arguments[1]) + 1;
    void **all = (void **)MAP(count * sizeof *all);
    for (size_t i = 0; i < count; i++)
        all[i] = i % step == step - 1 ? keep_session(size) : ALLOCATE(size);
    for (size_t i = 0; i < count; i++)
        if (i % step != step - 1) free(all[i]);
    checkpoint("fragmented");
    void (*tcmalloc)(void) = dlsym(RTLD_DEFAULT, "MallocExtension_ReleaseFreeMemory");
    void (*mimalloc)(bool) = dlsym(RTLD_DEFAULT, "mi_collect");
    tcmalloc ? tcmalloc() : mimalloc ? mimalloc(true) : (void)malloc_trim(0);
    checkpoint("remedied");
}

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t all_done;

static void *take_a_turn(void *unused __attribute__((unused))) {
    pthread_mutex_lock(&turn);
    for (int i = 0; i < 2000; i++) blocks[i] = ALLOCATE(4000);
    keep_session(4000);
    for (int i = 0; i < 2000; i++) free(blocks[i]);
    pthread_mutex_unlock(&turn);
    pthread_barrier_wait(&all_done);
    return NULL;
}

/* Threads that each need 8 MiB for a moment, one after the other. */
static void arenas(NO_ARGUMENTS) {
    pthread_barrier_init(&all_done, NULL, 7);
    in_threads(7, take_a_turn);
    checkpoint("fragmented");
}

/* Four workers share 40 MiB of shared memory, 32 MiB of their parent's heap and 20 MiB of its
 * mappings. Each has 8 MiB of its own. */
static void workers(NO_ARGUMENTS) {
    char *common =
        touched(mmap(NULL, 40 * MIB, USABLE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), 40 * MIB);
    for (int i = 0; i < 4096; i++) ALLOCATE(4088);
    ALLOCATE(16 * MIB), MAP(20 * MIB);
    checkpoint("alone");
    int ready[2];
    CHECK(pipe(ready) == 0);
    for (int i = 0; i < 4; i++) {
        if (fork() == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            touched(common, 40 * MIB);
            for (int block = 0; block < 2048; block++) ALLOCATE(4088);
            CHECK(write(ready[1], "", 1) == 1);
            for (;;) pause();
        }
        CHECK(read(ready[0], &(char){0}, 1) == 1);
    }
    checkpoint("forked");
}

SCENARIOS(SCENARIO(everything), SCENARIO(fragments), SCENARIO(arenas), SCENARIO(workers))
