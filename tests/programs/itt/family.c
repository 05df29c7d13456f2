/* Starts a child process in every possible way. Each process leaks a different size, by which the
 * test tells them apart. */
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "../annotate.h"

static __itt_heap_function pool;
static __itt_counter jobs;
static _Atomic int stopping;

static void leak(size_t size) { allocated(pool, size << 16, size); }

static void *churn(void *unused) {
    __itt_heap_function scratch = __itt_heap_function_create("get", "scratch");
    while (!stopping) {
        allocated(scratch, 8, 8);
        freed(scratch, 8);
    }
    return unused;
}

static void await(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void work_in(pid_t child, size_t size) {
    if (child) return await(child);
    freed(pool, 1 << 16);
    __itt_counter_dec_delta(jobs, 2);
    leak(size);
    _exit(0);
}

static void double_fork(void) {
    pid_t child = fork();
    if (child) return await(child);
    if (fork()) _exit(0);
    usleep(700 * 1000); /* past the end of the first process */
    leak(40);
    _exit(0);
}

KEEP static void exec_in_vfork(char *self) {
    pid_t child = vfork();
    if (child) return await(child);
    execl(self, self, "50", NULL);
    _exit(1);
}

int main(int count, char **arguments) {
    char *self = arguments[0];
    pool = __itt_heap_function_create("get", "pool");
    if (count > 1) return leak((size_t)atoi(arguments[1])), 0;

    jobs = __itt_counter_create("jobs", NULL);
    __itt_counter_inc_delta(jobs, 10);
    leak(1);
    pthread_t thread;
    pthread_create(&thread, NULL, churn, NULL);
    for (size_t worker = 0; worker < 3; worker++) work_in(fork(), 20 + worker);
    work_in((pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0), 30); /* runs no fork handler */
    exec_in_vfork(self);
    pid_t child;
    CHECK(posix_spawn(&child, self, NULL, NULL, (char *[]){self, "60", NULL}, environ) == 0);
    await(child);
    CHECK(execl("/no/such/program", "none", NULL) == -1);
    leak(2);
    double_fork();
    stopping = 1;
    pthread_join(thread, NULL);
    execl(self, self, "70", NULL);
    return 1;
}
