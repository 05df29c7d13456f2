/* Programs for `check` to judge: clean ones, leaking ones, and ones that end badly.
 *
 * The scenarios that work in rounds are for `check --warmup`. They take the warm-up's length from
 * the variable WARMUP_MS (300 if it is not set), and last more than twice as long. */
#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>
#include <time.h>

#include "../common.h"

enum { ROUNDS = 80, ROUNDS_PER_WARMUP = 30, CACHE_BYTES = 1 << 20 };

#ifdef OWN_MALLOC
void *__libc_malloc(size_t size);
void *malloc(size_t size) { return __libc_malloc(size); }
#endif

KEEP static void *fill_cache(void) { return used(malloc(CACHE_BYTES)); }
KEEP static void *lose(size_t size) { return used(malloc(size)); }
KEEP static void *remember(size_t size) { return used(malloc(size)); }

static long warmup_ms(void) { return atol(getenv("WARMUP_MS") ?: "300"); }

/* The time since the kernel made this process, so it includes the dynamic loader's work. */
static long age_ms(void) {
    char stat[1024] = "";
    int file = open("/proc/self/stat", O_RDONLY);
    CHECK(read(file, stat, sizeof stat - 1) > 0 && close(file) == 0);
    char *field = strrchr(stat, ')'); /* the end of field 2; the start time is field 22 */
    for (int number = 2; number < 22; number++) field = strchr(field + 1, ' ');
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000 - atol(field) * 1000 / sysconf(_SC_CLK_TCK);
}

/* Called after the allocations that are meant to fall within the warm-up. On a busy machine they
 * may not have, and then the test must try again with a longer warm-up. */
static void end_start_up(void) {
    static const char message[] = "started too slowly\n";
    if (age_ms() > warmup_ms() / 2) CHECK(write(2, message, sizeof message - 1) > 0);
}

static void work(void) {
    free(used(malloc(5000)));
    usleep((useconds_t)(warmup_ms() * 1000 / ROUNDS_PER_WARMUP));
}

static void clean(NO_ARGUMENTS) { free(lose(10)); }
static void leak(char **arguments) { lose((size_t)atol(arguments[0])); }
static void silent(NO_ARGUMENTS) {}

static void leak_and_wait(NO_ARGUMENTS) {
    lose(64);
    checkpoint("leaked");
}

static void one_time_cache(NO_ARGUMENTS) {
    fill_cache();
    end_start_up();
    for (int i = 0; i < ROUNDS; i++) work();
}

static void leak_per_round(NO_ARGUMENTS) {
    void *cache = fill_cache();
    end_start_up();
    for (int i = 0; i < ROUNDS; i++) lose(64), work();
    free(cache);
}

static void full_cache_with_turnover(NO_ARGUMENTS) {
    void *entries[8] = {0};
    for (int i = 0; i < 8 + ROUNDS; i++) {
        free(entries[i % 8]);
        entries[i % 8] = remember(10000);
        if (i == 7) end_start_up();
        if (i >= 8) work();
    }
}

static void hoard_until_exit(NO_ARGUMENTS) {
    void *hoard[ROUNDS];
    for (int i = 0; i < ROUNDS; i++) hoard[i] = remember(10000), work();
    for (int i = 0; i < ROUNDS; i++) free(hoard[i]);
}

static void hoard_then_linger(char **arguments) {
    hoard_until_exit(arguments);
    for (int i = 0; i < ROUNDS / 2; i++) work();
}

static void bursts(NO_ARGUMENTS) {
    for (int i = 0; i < ROUNDS; i++) {
        void *burst = i > ROUNDS / 2 && i % 10 == 0 ? fill_cache() : NULL;
        work();
        free(burst);
    }
}

static void crash(NO_ARGUMENTS) {
    lose(64);
    raise(SIGSEGV);
}

static void leak_and_fail(NO_ARGUMENTS) {
    lose(64);
    exit(7);
}

static void leak_and_quit(NO_ARGUMENTS) {
    lose(64);
    _exit(0);
}

static void replace(char **arguments) {
    lose(64);
    execv(arguments[0], arguments);
    _exit(99);
}

static void children(NO_ARGUMENTS) {
    for (int i = 0; i < 3; i++)
        if (fork() == 0) lose(100), exit(0);
    while (wait(NULL) > 0) {}
}

/* The child stays until the input ends. */
static void straggler(NO_ARGUMENTS) {
    int ready[2];
    char byte;
    CHECK(pipe(ready) == 0);
    free(lose(1));
    if (fork() == 0) {
        lose(100);
        close(1), close(2), close(ready[1]);
        _exit((int)read(0, &byte, 1));
    }
    close(ready[1]);
    CHECK(read(ready[0], &byte, 1) == 0);
}

SCENARIOS(SCENARIO(clean), SCENARIO(leak), SCENARIO(silent), SCENARIO(leak_and_wait),
          SCENARIO(one_time_cache), SCENARIO(leak_per_round), SCENARIO(full_cache_with_turnover),
          SCENARIO(hoard_until_exit), SCENARIO(hoard_then_linger), SCENARIO(bursts),
          SCENARIO(crash), SCENARIO(leak_and_fail), SCENARIO(leak_and_quit), SCENARIO(replace),
          SCENARIO(children), SCENARIO(straggler))
