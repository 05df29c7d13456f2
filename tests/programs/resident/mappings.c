/* Maps memory and starts threads in every way that the agent must follow. */
#include <dlfcn.h>
#include <fcntl.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <sys/time.h>

#include "touching.h"

KEEP void half_touched(void) { touched(mmap(NULL, 4 * MIB, USABLE, ANONYMOUS, -1, 0), 2 * MIB); }

KEEP void only_read(void) {
    volatile char *start = mmap(NULL, 4 * MIB, USABLE, ANONYMOUS, -1, 0);
    for (size_t at = 0; at < 4 * MIB; at += PAGE) CHECK(start[at] == 0);
}

KEEP void unmapped(void) { CHECK(munmap(MAP(4 * MIB), 4 * MIB) == 0); }

KEEP void badly_unmapped(void) { CHECK(munmap(MAP(4 * MIB) + 1, MIB) != 0); }

KEEP void trimmed(void) {
    char *start = MAP(4 * MIB);
    CHECK(munmap(start, MIB) == 0 && munmap(start + 3 * MIB, MIB - 1) == 0);
}

KEEP void with_hole(void) { CHECK(munmap(MAP(4 * MIB) + MIB, MIB) == 0); }

KEEP void covering(char *start) {
    touched(mmap(start, MIB, USABLE, ANONYMOUS | MAP_FIXED, -1, 0), MIB / 2);
}

KEEP void covered(void) {
    char *start = MAP(4 * MIB);
    covering(start);
    int file = open("/proc/self/exe", O_RDONLY);
    CHECK(mmap(start + 3 * MIB, MIB, PROT_READ, MAP_PRIVATE | MAP_FIXED, file, 0) != MAP_FAILED);
}

KEEP void growing(char *start) { touched(mremap(start, MIB, 4 * MIB, MREMAP_MAYMOVE), 3 * MIB); }

KEEP void grown(void) { growing(MAP(MIB)), used(NULL); }

KEEP void not_grown(void) { CHECK(mremap(MAP(2 * MIB), MIB, 4 * MIB, 0) == MAP_FAILED); }

KEEP void advised(void) { CHECK(madvise(MAP(4 * MIB), 3 * MIB, MADV_DONTNEED) == 0); }

KEEP void committing(char *start) {
    touched(mmap(start, 2 * MIB, USABLE, ANONYMOUS | MAP_FIXED, -1, 0), MIB);
}

/* As a JVM or Go reserves its heap. */
KEEP void reserved(void) {
    char *start = mmap(NULL, 64UL << 30, PROT_NONE, ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(mprotect(start, 4 * MIB, USABLE) == 0);
    touched(start, MIB);
    CHECK(mprotect(start + 3 * MIB, MIB, PROT_NONE) == 0);
    committing(start + 64 * MIB), used(NULL);
}

KEEP void guarded_in_turn(void) {
    char *start = MAP(4 * MIB);
    for (size_t at = PAGE; at < 4 * MIB; at += PAGE)
        CHECK(mprotect(start + at, PAGE, PROT_NONE) == 0 &&
              mprotect(start + at, PAGE, USABLE) == 0);
}

KEEP void sparse(void) {
    char *start = mmap(NULL, 64UL << 30, USABLE, ANONYMOUS | MAP_NORESERVE, -1, 0);
    touched(start + (50UL << 30), MIB);
}

KEEP void shared(void) {
    touched(mmap(NULL, 8 * MIB, USABLE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), 8 * MIB);
}

KEEP void by_number(void) {
    char *start = (char *)syscall(SYS_mmap, NULL, 4 * MIB, USABLE, ANONYMOUS, -1, 0);
    CHECK(syscall(SYS_munmap, touched(start, 4 * MIB), MIB) == 0);
}

KEEP void by_sbrk(void) {
    touched(sbrk(3 * MIB), 3 * MIB);
    CHECK(sbrk(-MIB) != (void *)-1);
}

static void shapes(NO_ARGUMENTS) {
    used(malloc(1));
    checkpoint("started");
    void (*const all[])(void) = {half_touched, only_read, unmapped, badly_unmapped,
                                 trimmed,      with_hole, covered,  grown,
                                 not_grown,    advised,   reserved, sparse,
                                 shared,       by_number, by_sbrk,  guarded_in_turn};
    for (size_t i = 0; i < sizeof all / sizeof *all; i++) all[i]();
    checkpoint("mapped");
}

static sem_t started;

static void *returning(void *result) { return sem_post(&started), result; }

static void *exiting(void *result) { pthread_exit(returning(result)); }

static void *detaching(void *result) { return pthread_detach(pthread_self()), returning(result); }

static void *waiting(void *result) {
    char buffer[400 * KIB];
    touched(buffer, sizeof buffer);
    returning(result);
    for (;;) pause();
    return NULL;
}

static pthread_attr_t attributes;

#define START(routine)                                                                             \
    ({                                                                                             \
        pthread_t thread;                                                                          \
        CHECK(pthread_create(&thread, &attributes, routine, &started) == 0);                       \
        thread;                                                                                    \
    })

static void join(pthread_t thread, void *expected) {
    void *result;
    CHECK(pthread_join(thread, &result) == 0 && result == expected);
}

KEEP void start_running(void) { START(waiting); }

KEEP void start_unjoined(void) { START(returning), START(exiting); }

KEEP void start_released(void) {
    join(START(returning), &started);
    join(START(exiting), &started);
    pthread_detach(START(returning));
    START(detaching);
    pthread_t polled = START(returning), cancelled = START(waiting);
    while (pthread_tryjoin_np(polled, NULL) != 0) sched_yield();
    pthread_cancel(cancelled);
    join(cancelled, PTHREAD_CANCELED);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    START(exiting);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_JOINABLE);
}

KEEP void start_detached_by_default(void) {
    pthread_t thread;
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_setattr_default_np(&attributes);
    CHECK(pthread_create(&thread, NULL, returning, NULL) == 0);
}

KEEP void start_on_own_stack(void) {
    pthread_attr_setstack(&attributes, mmap(NULL, MIB, USABLE, ANONYMOUS, -1, 0), MIB);
    START(waiting);
}

static void threads(NO_ARGUMENTS) {
    used(malloc(1));
    checkpoint("started");
    CHECK(!dlopen("there is no such library", RTLD_NOW));
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 2 * MIB);
    for (int i = 0; i < 10; i++) start_running(), start_unjoined(), start_released();
    start_detached_by_default();
    start_on_own_stack();
    CHECK(dlerror());
    for (int i = 0; i < 10 * 10 + 2; i++) sem_wait(&started);
    checkpoint("running");
}

enum { WORKERS = 4, PAGES = 256 };
static _Atomic long pages_held;
static long rounds;

static void map_in_handler(int number __attribute__((unused))) { munmap(MAP(PAGE), PAGE); }

/* Changes random parts of a reservation, and maps and unmaps memory that others then get. */
KEEP void *change_at_random(void *number) {
    unsigned seed = (unsigned)(long)number;
    char *all = mmap(NULL, PAGES * PAGE, PROT_NONE, ANONYMOUS, -1, 0), is_usable[PAGES] = {0};
    for (long round = 0; round < rounds; round++) {
        size_t first = (size_t)rand_r(&seed) % PAGES, count = 1 + (size_t)rand_r(&seed) % 9;
        if (count > PAGES - first) count = PAGES - first;
        int protection = rand_r(&seed) % 2 ? USABLE : PROT_NONE;
        char *start = all + first * PAGE;
        if (rand_r(&seed) % 2)
            CHECK(mprotect(start, count * PAGE, protection) == 0);
        else
            CHECK(mmap(start, count * PAGE, protection, ANONYMOUS | MAP_FIXED, -1, 0) == start);
        memset(is_usable + first, protection == USABLE, count);
        char *passing = mmap(NULL, 3 * PAGE, USABLE, ANONYMOUS, -1, 0);
        CHECK(munmap(passing + PAGE, PAGE) == 0 && munmap(passing, PAGE) == 0);
        passing = mremap(passing + 2 * PAGE, PAGE, (count + 1) * PAGE, MREMAP_MAYMOVE);
        CHECK(munmap(passing, (count + 1) * PAGE) == 0);
    }
    for (size_t page = 0; page < PAGES; page++) pages_held += is_usable[page];
    return NULL;
}

static void contend(char **arguments) {
    rounds = atol(arguments[0]);
    used(malloc(1));
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = map_in_handler, .sa_flags = SA_RESTART},
              NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
    in_threads(WORKERS, change_at_random);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    char total[32];
    snprintf(total, sizeof total, "%ld", pages_held * PAGE);
    checkpoint(total);
}

static sigjmp_buf timed_out;

static void give_up(int number) { siglongjmp(timed_out, number); }

/* Sooner or later a jump leaves the agent in the middle of recording a change. */
static void jump_out(NO_ARGUMENTS) {
    static volatile int jumps;
    char *volatile page = MAP(PAGE), *volatile large = MAP(20 * MIB);
    signal(SIGALRM, give_up);
    sigsetjmp(timed_out, 1);
    if (jumps++ < 300) {
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 200}}, NULL);
        for (int turn = 0;; turn++) mprotect(page, PAGE, turn % 2 ? USABLE : PROT_NONE);
    }
    munmap(large, 20 * MIB);
    checkpoint("unmapped");
}

/* Before Linux 6.7, the kernel merges these two. The advice makes later ones do so too. */
static void block_above_stack(NO_ARGUMENTS) {
    char *block = ALLOCATE(32 * MIB);
    madvise(block - (size_t)block % PAGE, 32 * MIB + PAGE, MADV_NOHUGEPAGE);
    pthread_attr_init(&attributes);
    start_running();
    sem_wait(&started);
    checkpoint("running");
}

SCENARIOS(SCENARIO(jump_out), SCENARIO(block_above_stack), SCENARIO(shapes), SCENARIO(threads),
          SCENARIO(contend))
