/* Grows outside the blocks of malloc, in a different way in each scenario. Each takes a count of
 * steps, and then waits at a checkpoint. */
#include <signal.h>

#include "touching.h"

enum { STEP_BYTES = 400 * KIB, STEP_MICROSECONDS = 20000, FREED_PER_STEP = 16 };

static void in_steps(char **arguments, void (*step)(int number)) {
    for (int i = 0; i < atoi(arguments[0]); i++) step(i), usleep(STEP_MICROSECONDS);
    checkpoint("grown");
}

KEEP void load_table(int number __attribute__((unused))) { MAP(STEP_BYTES); }

static void *use_stack(void *unused __attribute__((unused))) {
    char buffer[STEP_BYTES];
    touched(buffer, sizeof buffer);
    for (;;) pause();
    return NULL;
}

static void *end_at_once(void *result) { return result; }

static void *idle(void *result) { return pause(), result; }

static pthread_t thread;

KEEP void add_worker(int number __attribute__((unused))) {
    CHECK(pthread_create(&thread, NULL, use_stack, NULL) == 0);
}

KEEP void forget_worker(int number __attribute__((unused))) {
    CHECK(pthread_create(&thread, NULL, end_at_once, NULL) == 0);
}

KEEP void add_idle_worker(int number) {
    if (number % 30 == 29) CHECK(pthread_create(&thread, NULL, idle, NULL) == 0);
}

KEEP void keep_note(void) { ALLOCATE(2000); }

static void *buffers[4096][FREED_PER_STEP];
static int last_step;

static void leave_holes(int number) {
    for (int i = 0; i < FREED_PER_STEP; i++) buffers[number][i] = ALLOCATE(30000), keep_note();
    for (int step = 0; number == last_step && step <= number; step++)
        for (int i = 0; i < FREED_PER_STEP; i++) free(buffers[step][i]);
}

KEEP void fill_cache(int number __attribute__((unused))) {
    for (int i = 0; i < 100; i++) ALLOCATE(4000);
}

static char *arena;

KEEP void make_arena(void) { arena = used(mmap(NULL, 512 * MIB, USABLE, ANONYMOUS, -1, 0)); }

static void use_arena(int number) { touched(arena + number * STEP_BYTES, STEP_BYTES); }

static void add_process(int number) {
    if (number % 30 || fork()) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    MAP(8 * MIB), pause();
}

static void processes(char **arguments) { MAP(PAGE), in_steps(arguments, add_process); }

/* Its child writes to more and more of the pages that the two share. */
static void unsharing(char **arguments) {
    arena = MAP(64 * MIB);
    if (fork()) return (void)pause();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    used(malloc(1)), in_steps(arguments, use_arena);
}

static void use_block(char **arguments) {
    arena = used(malloc(512 * MIB)), in_steps(arguments, use_arena);
}

static void map_shared(int number __attribute__((unused))) {
    touched(mmap(NULL, STEP_BYTES, USABLE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), STEP_BYTES);
}

static void sharing(char **arguments) { used(malloc(1)), in_steps(arguments, map_shared); }
static void mappings(char **arguments) { in_steps(arguments, load_table); }
static void stacks(char **arguments) { in_steps(arguments, add_worker); }
static void unjoined(char **arguments) { in_steps(arguments, forget_worker); }
static void pool(char **arguments) { in_steps(arguments, add_idle_worker); }
static void holes(char **arguments) {
    last_step = atoi(arguments[0]) - 1;
    in_steps(arguments, leave_holes);
}
static void blocks(char **arguments) { used(malloc(1 << 30)), in_steps(arguments, fill_cache); }
static void masked(char **arguments) { used(malloc(1 << 30)), mappings(arguments); }
static void touching(char **arguments) { make_arena(), in_steps(arguments, use_arena); }

SCENARIOS(SCENARIO(mappings), SCENARIO(stacks), SCENARIO(unjoined), SCENARIO(pool), SCENARIO(holes),
          SCENARIO(blocks), SCENARIO(masked), SCENARIO(touching), SCENARIO(processes),
          SCENARIO(unsharing), SCENARIO(use_block), SCENARIO(sharing))
