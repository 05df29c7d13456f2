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

SCENARIOS(SCENARIO(idle), SCENARIO(grows_while_locked), SCENARIO(grows),
          SCENARIO(simultaneous_threads))
