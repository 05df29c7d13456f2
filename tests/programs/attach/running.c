/* Programs that are already running when the agent is attached. Each checks its own results. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fenv.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>

#include "../common.h"

enum { BLOCKS = 100, BLOCK_BYTES = 1000 };

KEEP static void *allocate_early(void) { return used(malloc(BLOCK_BYTES)); }
KEEP static void leak_later(void) { used(malloc(BLOCK_BYTES)); }
KEEP static void leak_in_child(void) { used(calloc(1, BLOCK_BYTES)); }

/* Frees blocks from before the attachment, and leaks in itself, in a plugin and in a child. */
static void leaks(char **arguments) {
    void *volatile early[BLOCKS];
    for (int i = 0; i < BLOCKS; i++) early[i] = allocate_early();
    checkpoint("started");
    for (int i = 0; i < BLOCKS; i++) {
        free(early[i]);
        early[i] = NULL;
        leak_later();
        free(used(strdup("brief")));
    }
    void (*leak_in_plugin)(size_t) = dlsym(dlopen(arguments[0], RTLD_NOW), "leak_in_plugin");
    leak_in_plugin(BLOCK_BYTES);
    int ready[2];
    char byte;
    CHECK(pipe(ready) == 0);
    if (!fork()) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        leak_in_child();
        CHECK(write(ready[1], "", 1) == 1);
        for (;;) pause();
    }
    CHECK(read(ready[0], &byte, 1) == 1);
    for (;;) {
        checkpoint("leaked");
        leak_later();
        leak_in_plugin(BLOCK_BYTES);
    }
}

static void leaks_before_and_after(NO_ARGUMENTS) {
    for (int i = 0; i < BLOCKS; i++) allocate_early();
    checkpoint("started");
    for (int i = 0; i < BLOCKS; i++) leak_later();
    checkpoint("leaked");
}

static void keeps_leaking(NO_ARGUMENTS) {
    CHECK(write(1, "started\n", 8) == 8);
    for (;; usleep(5000)) leak_later();
}

/* The pointer is copied before the attachment, so its calls are never seen. */
static void frees_through_a_copy(NO_ARGUMENTS) {
    void (*volatile release)(void *) = free;
    checkpoint("started");
    for (int i = 0; i < BLOCKS; i++) release(allocate_early());
    checkpoint("freed");
}

/* The loader has bound the table's pointer, and the program then makes its page read-only. */
static void freezes_a_table(NO_ARGUMENTS) {
    static _Alignas(4096) void (*volatile table[512])(void *) = {free};
    CHECK(mprotect((void *)table, sizeof table, PROT_READ) == 0);
    checkpoint("started");
    table[0](allocate_early());
    checkpoint("freed");
}

static atomic_bool is_over;

static void allocate_and_verify(unsigned round) {
    size_t size = 1 + round * 7919 % 70000;
    unsigned char *block = calloc(1, size);
    CHECK(block && !block[size - 1]);
    block[0] = (unsigned char)round;
    CHECK((block = realloc(used(block), size + 100)) && block[0] == (unsigned char)round);
    free(block);
}

/* Keeps values in errno, in vector registers and in the rounding mode for a long time. */
static void compute_and_verify(void) {
    typedef double vector __attribute__((vector_size(16)));
    vector sum = {0, 0}, step = {1, 3};
    long double extended = 0;
    fesetround(FE_UPWARD);
    *(volatile int *)&errno = EXDEV;
    for (int i = 0; i < 20000; i++) {
        __asm__ volatile("" : "+m"(step));
        sum += step, extended += 2;
    }
    CHECK(sum[0] == 20000 && sum[1] == 60000 && extended == 40000);
    CHECK(*(volatile int *)&errno == EXDEV && fegetround() == FE_UPWARD);
}

static void *allocate_once(void *round) { return allocate_and_verify((uintptr_t)round), NULL; }

static void *work(void *kind) {
    for (unsigned round = 0; !is_over; round++) {
        allocate_and_verify(round);
        compute_and_verify();
        if (kind == (void *)1) {
            void *library = dlopen("libz.so.1", RTLD_NOW);
            CHECK(library && dlclose(library) == 0);
        } else if (kind == (void *)2) {
            int status;
            pid_t child = fork();
            if (!child) allocate_and_verify(round), _exit(7);
            CHECK(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 7);
        } else if (kind == (void *)3) {
            in_threads(2, allocate_once);
        }
        CHECK(usleep(kind ? 10000 : 500) == 0);
    }
    return NULL;
}

/* Threads that allocate, load libraries, fork and start threads, until the test sends a line. */
static void busy_threads(NO_ARGUMENTS) {
    pthread_t threads[4];
    for (long i = 0; i < 4; i++) CHECK(pthread_create(&threads[i], NULL, work, (void *)i) == 0);
    checkpoint("started");
    is_over = true;
    for (long i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}

static void *change_user(void *unused) {
    while (!is_over) {
        CHECK(seteuid(geteuid()) == 0);
        usleep(300);
    }
    return unused;
}

static void *idle(void *unused) {
    while (!is_over) usleep(100000);
    return unused;
}

/* glibc makes each thread follow a change of the user, and holds a lock until all have. */
static void keeps_changing_its_user(NO_ARGUMENTS) {
    pthread_t threads[6];
    for (int i = 0; i < 6; i++)
        CHECK(pthread_create(&threads[i], NULL, i ? idle : change_user, NULL) == 0);
    checkpoint("started");
    is_over = true;
    for (int i = 0; i < 6; i++) pthread_join(threads[i], NULL);
}

static pthread_mutex_t taken_before_fork = PTHREAD_MUTEX_INITIALIZER;

static void take_mutex(void) {
    CHECK(write(1, "started\n", 8) == 8);
    pthread_mutex_lock(&taken_before_fork);
}

static void *fork_once(void *unused) {
    if (!fork()) _exit(0);
    return unused;
}

/* The one thread that can be borrowed holds a mutex for which a fork handler is waiting. */
static void holds_up_a_fork(NO_ARGUMENTS) {
    pthread_t thread;
    pthread_mutex_lock(&taken_before_fork);
    pthread_atfork(take_mutex, NULL, NULL);
    CHECK(pthread_create(&thread, NULL, fork_once, NULL) == 0);
    CHECK(poll(&(struct pollfd){0, POLLIN, 0}, 1, -1) == 1);
    pthread_mutex_unlock(&taken_before_fork);
    pthread_join(thread, NULL);
}

/* After a stop, the kernel continues a poll with a timeout as another system call. */
static void polls_with_a_timeout(NO_ARGUMENTS) {
    CHECK(write(1, "started\n", 8) == 8);
    CHECK(poll(&(struct pollfd){0, POLLIN, 0}, 1, 600000) == 1);
}

static void on_timer(int number) {
    for (volatile int i = 0; i < 2000 * number; i++) {}
}

/* One thread that never sleeps, and is often in malloc or in a signal handler. */
static void never_sleeps(NO_ARGUMENTS) {
    sigset_t mask;
    sigemptyset(&mask);
    sigaddset(&mask, SIGUSR1);
    sigprocmask(SIG_SETMASK, &mask, NULL);
    signal(SIGALRM, on_timer);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
    CHECK(write(1, "started\n", 8) == 8);
    for (unsigned round = 0; poll(&(struct pollfd){0, POLLIN, 0}, 1, 0) <= 0; round++) {
        for (unsigned i = 0; i < 50; i++) allocate_and_verify(round + i);
        compute_and_verify();
        sigprocmask(SIG_SETMASK, NULL, &mask);
        CHECK(sigismember(&mask, SIGUSR1) && !sigismember(&mask, SIGALRM));
    }
}

/* epoll_wait fails after any stop, unless the tracer restarts it. */
static void waits(NO_ARGUMENTS) {
    int set = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN};
    CHECK(epoll_ctl(set, EPOLL_CTL_ADD, 0, &event) == 0);
    CHECK(!dlopen("no such library", RTLD_NOW));
    CHECK(write(1, "started\n", 8) == 8);
    errno = EXDEV;
    CHECK(epoll_wait(set, &event, 1, -1) == 1 && errno == EXDEV);
    CHECK(dup(0) == set + 1);
    CHECK(strstr(dlerror() ?: "", "no such library"));
    allocate_and_verify(1);
}

static void waits_for_a_line(NO_ARGUMENTS) { checkpoint("started"); }

static volatile sig_atomic_t was_handled;

static void wait_in_handler(int number __attribute__((unused))) {
    checkpoint("started");
    was_handled = true;
}

static void stays_in_a_handler(NO_ARGUMENTS) {
    signal(SIGUSR1, wait_in_handler);
    raise(SIGUSR1);
}

/* The signal arrives while the thread waits, as it does in PostgreSQL's first process. */
static void handler_interrupts_a_wait(NO_ARGUMENTS) {
    signal(SIGALRM, wait_in_handler);
    ualarm(50000, 0);
    pause();
}

/* The signal is delivered as a wait ends with success: a pipe's reader gets SIGIO at the moment
 * when the pipe becomes readable. On two processors it may come a little later. */
static void handler_follows_a_wait(NO_ARGUMENTS) {
    int ends[2];
    CHECK(pipe(ends) == 0);
    signal(SIGIO, wait_in_handler);
    CHECK(fcntl(ends[0], F_SETOWN, getpid()) == 0 && fcntl(ends[0], F_SETFL, O_ASYNC) == 0);
    if (!fork()) _exit(usleep(50000) || write(ends[1], "", 1) != 1);
    CHECK(poll(&(struct pollfd){ends[0], POLLIN, 0}, 1, -1) == 1);
    while (!was_handled) usleep(1000);
}

/* Installs a filter that answers memfd_create in the way that the argument names. */
static void confined(char **arguments) {
    unsigned answer = strcmp(arguments[0], "kills") ? SECCOMP_RET_ERRNO | EPERM : SECCOMP_RET_KILL;
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_memfd_create, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, answer),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code}) == 0);
    checkpoint("started");
}

SCENARIOS(SCENARIO(leaks), SCENARIO(leaks_before_and_after), SCENARIO(keeps_leaking),
          SCENARIO(frees_through_a_copy), SCENARIO(freezes_a_table), SCENARIO(busy_threads),
          SCENARIO(keeps_changing_its_user), SCENARIO(holds_up_a_fork),
          SCENARIO(polls_with_a_timeout), SCENARIO(never_sleeps), SCENARIO(waits),
          SCENARIO(waits_for_a_line), SCENARIO(stays_in_a_handler),
          SCENARIO(handler_interrupts_a_wait), SCENARIO(handler_follows_a_wait), SCENARIO(confined))
