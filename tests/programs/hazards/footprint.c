/* Programs that have little address space, locked memory or shared memory to spare. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "../common.h"

static void idle(NO_ARGUMENTS) {
    free(used(malloc(100)));
    checkpoint("started");
}

/* Allocates once from each of 2^depth different stacks. */
KEEP static void branch(int depth) {
    if (!depth) return free(used(malloc(100)));
    branch(depth - 1);
    branch(depth - 1);
    used(NULL);
}

static void grows_while_locked(NO_ARGUMENTS) {
    free(used(malloc(100)));
    checkpoint(mlockall(MCL_CURRENT | MCL_FUTURE) == 0 ? "locked" : "refused");
    branch(16);
    checkpoint("grown");
}

static void grows(char **depth) {
    checkpoint("started");
    branch(atoi(*depth));
    checkpoint("grown");
}

static pthread_barrier_t all_have_allocated;

static void *allocate_and_wait(void *number) {
    free(used(malloc(8)));
    pthread_barrier_wait(&all_have_allocated);
    return number;
}

static void simultaneous_threads(char **count) {
    pthread_barrier_init(&all_have_allocated, NULL, (unsigned)atoi(*count));
    in_threads(atoi(*count), allocate_and_wait);
}

/* Many short helpers, and then 4 MiB of shared memory of its own. */
static void forks_and_shares(char **count) {
    enum { SIZE = 4 << 20 };
    for (int i = atoi(*count); i--; wait(NULL))
        if (!fork()) _exit(!used(malloc(99)));
    checkpoint("forked");
    int file = shm_open("/own", O_CREAT | O_RDWR, 0600);
    CHECK(shm_unlink("/own") == 0 && ftruncate(file, SIZE) == 0);
    memset(mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), 1, SIZE);
}

/* Each worker has its segment before any of them grows it. */
static void workers_grow(char **count) {
    int start[2];
    CHECK(pipe(start) == 0);
    for (int i = atoi(*count); i--;) {
        if (fork()) continue;
        close(start[1]);
        CHECK(read(start[0], used(malloc(1)), 1) == 0);
        branch(15);
        _exit(0);
    }
    close(start[1]);
    while (wait(NULL) > 0) {}
    checkpoint("grown");
}

SCENARIOS(SCENARIO(forks_and_shares), SCENARIO(workers_grow), SCENARIO(idle),
          SCENARIO(grows_while_locked), SCENARIO(grows), SCENARIO(simultaneous_threads))
