/* A process that notices if a scan disturbs it, and then exits with 99.
 *
 * Its main thread is the one in which a scan makes its system calls. The first argument says what
 * that thread does; the second may be "seccomp". It ends when its input does. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <semaphore.h>
#include <signal.h>
#include <stddef.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "losing.h"

static void *wait_in_epoll(void *unused) {
    struct epoll_event event;
    epoll_wait(epoll_create1(0), &event, 1, -1);
    CHECK(!"epoll_wait returned");
    return unused;
}

static void *wait_on_socket(void *unused) {
    int ends[2];
    char byte;
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){9999, 0},
               sizeof(struct timeval));
    recv(ends[0], &byte, 1, 0);
    CHECK(!"recv returned");
    return unused;
}

/* Any signal that the process is sent ends it here, SIGCHLD included. */
static void *wait_for_signals(void *unused) {
    sigset_t all;
    sigfillset(&all);
    sigdelset(&all, SIGCONT);
    sigdelset(&all, SIGRTMIN);
    sigtimedwait(&all, NULL, &(struct timespec){9999, 0});
    CHECK(!"sigtimedwait returned");
    return unused;
}

static void *sleep_long(void *unused) {
    nanosleep(&(struct timespec){9999, 0}, NULL);
    CHECK(!"nanosleep returned");
    return unused;
}

/* Checks again and again that its registers, its signal mask and its signal stack are unchanged. */
static void *compute(void *unused) {
    static char alternate[64 << 10];
    stack_t stack = {.ss_sp = alternate, .ss_size = sizeof alternate};
    sigset_t mask;
    CHECK(sigaltstack(&stack, NULL) == 0);
    for (;;) {
        double sum = 0;
        long count = 0;
        for (; count < 1000000; count++) {
            sum += 1;
            __asm__ volatile("" : "+x"(sum), "+r"(count));
        }
        CHECK(sum == 1000000 && count == 1000000);
        CHECK(sigaltstack(NULL, &stack) == 0 && stack.ss_sp == alternate);
        CHECK(sigprocmask(SIG_BLOCK, NULL, &mask) == 0 && sigismember(&mask, SIGCHLD));
        CHECK(!sigismember(&mask, SIGTERM));
        CHECK(waitpid(-1, NULL, WNOHANG) == -1 && errno == ECHILD);
    }
    return unused;
}

static sem_t handled;
static void on_signal(int number) { sem_post(&handled), (void)number; }

/* Each signal must arrive, although many are sent just as a thread is being stopped. */
static void *signal_itself(void *unused) {
    sigaction(SIGRTMIN, &(struct sigaction){.sa_handler = on_signal}, NULL);
    for (;; usleep(50)) {
        CHECK(raise(SIGRTMIN) == 0);
        CHECK(sem_trywait(&handled) == 0);
    }
    return unused;
}

static void *do_nothing(void *unused) { return unused; }

static void *start_and_end_threads(void *unused) {
    for (;; usleep(200)) in_threads(2, do_nothing);
    return unused;
}

static void *read_input(void *unused) {
    checkpoint("ready");
    _exit(0);
    return unused;
}

static void die_on_fork(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
}

int main(int count, char **arguments) {
    static char *volatile ballast;
    ballast = memset(malloc(32 << 20), 1, 32 << 20);
    (void)ballast;
    lose_blocks(5, 5000);
    forget_pointers();
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGCHLD);
    sigprocmask(SIG_BLOCK, &blocked, NULL);

    void *(*const waits[])(void *) = {wait_in_epoll, wait_on_socket, wait_for_signals};
    void *(*const others[])(void *) = {sleep_long, signal_itself, start_and_end_threads};
    pthread_t thread;
    /* These calls fail if the tracer is killed before it has restarted them. */
    for (int i = 0; i < 3 && strcmp(arguments[1], "tracer_dies"); i++)
        pthread_create(&thread, NULL, waits[i], NULL);
    for (int i = 0; i < 3; i++) pthread_create(&thread, NULL, others[i], NULL);
    if (count > 2) die_on_fork();
    pthread_create(&thread, NULL, read_input, NULL); /* with clone3, which the filter allows */
    if (strcmp(arguments[1], "epoll") == 0) wait_in_epoll(NULL);
    if (strcmp(arguments[1], "sleep") == 0) sleep_long(NULL);
    compute(NULL);
}
