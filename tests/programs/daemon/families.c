/* Processes whose lives are hard for the daemon to follow. */
#include <signal.h>
#include <sys/wait.h>

#include "../common.h"

enum { MIB = 1 << 20 };

static KEEP void leak(int mebibytes) {
    while (mebibytes--) memset(used(malloc(MIB)), 1, MIB);
}

static void allocate_a_little(void) { free(used(malloc(99))); }

static void *outlive(void *main_thread) {
    pthread_join((pthread_t)main_thread, NULL);
    leak(16);
    checkpoint("alone");
    return NULL;
}

static void main_thread_exits(NO_ARGUMENTS) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, outlive, (void *)pthread_self()) == 0);
    pthread_exit(NULL);
}

static void end_by(const char *how) {
    if (strcmp(how, "exit") == 0) exit(0);
    if (strcmp(how, "_exit") == 0) _exit(0);
    raise(SIGKILL);
}

/* Leaks 64 MiB and is killed. Its two workers end when the input does, in the way that is named. */
static void killed_master(char **how) {
    for (int i = 0; i < 2; i++) {
        if (fork()) continue;
        allocate_a_little();
        checkpoint("worker");
        end_by(*how);
    }
    leak(64);
    raise(SIGKILL);
}

/* Forks that many helpers, one after another. It does not allocate itself. */
static void helpers(char **arguments) {
    for (int count = atoi(arguments[0]); count--;) {
        if (!fork()) allocate_a_little(), end_by(arguments[1]);
        wait(NULL);
    }
    checkpoint("done");
}

/* The first process leaves at once through _exit, as in daemon(3), and its child is the service. */
static void daemonizes(char **how) {
    allocate_a_little();
    if (fork()) _exit(0);
    leak(8);
    checkpoint("serving");
    end_by(*how);
}

SCENARIOS(SCENARIO(main_thread_exits), SCENARIO(killed_master), SCENARIO(helpers),
          SCENARIO(daemonizes))
