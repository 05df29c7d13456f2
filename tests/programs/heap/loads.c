/* Scenarios that build heaps of a known size, for the tests of sampling, restarts and limits. The
 * program makes no ITT calls. */
#include <fenv.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "../common.h"

/* Defines a function that allocates, so that a test can find the site by that name. */
#define SITE(name)                                                                                 \
    KEEP static void *name(size_t size) { return used(malloc(size)); }
SITE(empty)
SITE(small)
SITE(medium)
SITE(large)
SITE(mixed)
SITE(kept)
SITE(dropped)
SITE(passing)
SITE(left_behind)

static void churn(long pairs) {
    for (long i = 0; i < pairs; i++) free(passing(100));
}

static void wait_for_all(void) {
    for (int status; wait(&status) > 0;) CHECK(status == 0);
}

/* sizes INTERVAL CHILDREN: each child builds the same heap, and draws its own samples of it. The
 * blocks range from far smaller than the sampling interval to larger than it. */
static void sizes(char **arguments) {
    size_t interval = (size_t)atol(arguments[0]);
    for (int child = 0; child < atoi(arguments[1]); child++, wait_for_all()) {
        if (fork()) continue;
        for (int i = 0; i < 100000; i++) small(interval / 256), free(passing(48));
        for (int i = 0; i < 200; i++) medium(interval);
        for (int i = 0; i < 20; i++) large(interval * 4);
        for (int i = 0; i < 1600; i++) mixed((interval * 2) >> (i % 16));
        _exit(0);
    }
}

static void empty_blocks(NO_ARGUMENTS) {
    for (int i = 0; i < 1000000; i++) empty(0);
}

/* two_phases COUNT PAIRS: allocates twice COUNT blocks. After a checkpoint it makes PAIRS
 * short-lived allocations, which can overflow a lane, and then frees half of the blocks. */
static void two_phases(char **arguments) {
    long count = atol(arguments[0]), pairs = atol(arguments[1]);
    void **blocks =
        mmap(NULL, (size_t)count * 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANON, -1, 0);
    for (long i = 0; i < count; i++) kept(1000), blocks[i] = dropped(1000);
    checkpoint("filled");
    churn(pairs);
    for (long i = 0; i < count; i++) free(blocks[i]);
    checkpoint("halved");
}

static void hoard(char **arguments) {
    void **newest = NULL;
    for (long i = 0; i < atol(arguments[0]); i++) {
        void **block = kept(16);
        *block = newest, newest = block;
    }
    checkpoint("hoarded");
    for (void **older; newest; newest = older) older = *newest, free(newest);
    checkpoint("released");
}

static void *left(unsigned path, int depth);
static void *right(unsigned path, int depth);
#define BRANCH(name)                                                                               \
    KEEP static void *name(unsigned path, int depth) {                                             \
        if (!depth) return used(malloc(8));                                                        \
        return used((path & 1 ? left : right)(path >> 1, depth - 1));                              \
    }
BRANCH(left)
BRANCH(right)

static void many_stacks(char **arguments) {
    for (unsigned path = 0; path < (unsigned)atol(arguments[0]); path++) left(path, 20);
    checkpoint("allocated");
}

KEEP static void *late_leak(void) { return used(malloc(4321)); }

/* So many different stacks that even their innermost 8 frames fill a small table. */
static void leak_after_many_stacks(NO_ARGUMENTS) {
    for (unsigned i = 0; i < 20000; i++) free(left(i * 2654435761u, 20));
    used(late_leak());
}

static void short_workers(char **arguments) {
    do {
        for (int i = 0; i < atoi(arguments[0]); i++, wait_for_all())
            if (!fork()) _exit(!kept(100));
        checkpoint("worked");
    } while (*++arguments);
}

static void *busy_thread(void *unused) {
    churn(30000);
    return kept(1000) ? unused : NULL;
}

/* Forks workers that wait until the test proceeds. Only then do they start threads and meet new
 * stacks, for which their segments must grow. */
static void busy_workers(char **arguments) {
    int ready[2], go[2];
    char byte;
    CHECK(pipe(ready) == 0 && pipe(go) == 0);
    for (int i = 0; i < atoi(arguments[0]); i++) {
        if (fork()) continue;
        close(go[1]);
        void *early = dropped(1000);
        CHECK(write(ready[1], "", 1) == 1 && read(go[0], &byte, 1) == 0);
        in_threads(2, busy_thread);
        for (unsigned path = 0; path < 200; path++) free(left(path, 20));
        free(early);
        _exit(0);
    }
    for (int i = 0; i < atoi(arguments[0]); i++) CHECK(read(ready[0], &byte, 1) == 1);
    checkpoint("started");
    close(go[1]);
    wait_for_all();
    checkpoint("worked");
}

static void raw_mapping(NO_ARGUMENTS) {
    enum { SIZE = 64 << 20 };
    kept(1000);
    memset(mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0), 1, SIZE);
    checkpoint("grown");
}

/* Frees large blocks between small ones that stay, so that the memory remains resident. */
static void fragments(NO_ARGUMENTS) {
    enum { COUNT = 16384, SIZE = 4096 };
    static void *blocks[COUNT];
    for (int i = 0; i < COUNT; i++) blocks[i] = memset(dropped(SIZE), 1, SIZE), kept(16);
    for (int i = 0; i < COUNT; i++) free(blocks[i]);
    checkpoint("grown");
}

static void until_killed(NO_ARGUMENTS) {
    checkpoint("started");
    for (int i = 0; i < 1024; i++) memset(kept(1 << 20), 1, 1 << 20);
}

static void floating_point_untouched(NO_ARGUMENTS) {
    feenableexcept(FE_ALL_EXCEPT);
    churn(100000);
    CHECK(!fetestexcept(FE_ALL_EXCEPT));
}

/* Threads swap blocks through these slots, so that each frees or reallocates what another
 * allocated. An address that a reallocation gives up is at once reused by another thread. */
static _Atomic(void *) handed_over[4];
static long rounds, blocks_to_leave;

static void *hand_over(void *number) {
    for (long i = 0; i < rounds; i++) {
        void *block = atomic_exchange(&handed_over[(i + (long)number) % 4], kept(2000));
        free(i % 2 ? used(realloc(block, 2000 + 2000 * (size_t)(i % 3))) : block);
    }
    for (long i = 0; i < blocks_to_leave; i++) left_behind(2000);
    return NULL;
}

/* across_threads ROUNDS [BLOCKS]: four threads each swap ROUNDS blocks, and then leak BLOCKS. */
static void across_threads(char **arguments) {
    rounds = atol(arguments[0]);
    blocks_to_leave = arguments[1] ? atol(arguments[1]) : 0;
    in_threads(4, hand_over);
}

static volatile sig_atomic_t forks, in_child;

static void fork_and_wait(int number) {
    if ((in_child = !fork())) return;
    wait_for_all();
    if ((forks = forks + 1) < 300 && number) ualarm(200, 0);
}

/* Each child returns from the handler into whatever call the signal interrupted. */
static void fork_in_handler(NO_ARGUMENTS) {
    signal(SIGALRM, fork_and_wait);
    churn(1);
    for (ualarm(200, 0); forks < 300 && !in_child;) churn(1);
    churn(100);
}

static void endless(NO_ARGUMENTS) {
    for (int i = 0; i < 100; i++) kept(1000);
    checkpoint("started");
    for (;;) churn(1000);
}

SCENARIOS(SCENARIO(sizes), SCENARIO(empty_blocks), SCENARIO(two_phases), SCENARIO(hoard),
          SCENARIO(many_stacks), SCENARIO(short_workers), SCENARIO(busy_workers),
          SCENARIO(raw_mapping), SCENARIO(fragments), SCENARIO(until_killed),
          SCENARIO(floating_point_untouched), SCENARIO(across_threads), SCENARIO(fork_in_handler),
          SCENARIO(endless), SCENARIO(leak_after_many_stacks))
