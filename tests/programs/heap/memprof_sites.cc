/* memprof_sites CPU CPU [kill]: allocates at sites whose sizes, lifetimes, CPUs and numbers of
 * accesses are known, for the tests of the MemProf fields. It makes no ITT calls. With a third
 * argument, it is killed before its last frees. */
#include <sched.h>

#include <csignal>
#include <cstdlib>
#include <cstring>

#include <unistd.h>

#define SITE(name)                                                                                 \
    extern "C" __attribute__((noinline)) char *name(size_t size) { return last = new char[size]; }

static char *volatile last;
SITE(growing)
SITE(overlapping)
SITE(migrating)
SITE(cold)
SITE(busy)
SITE(leaked)

static int cpus[2];

static void run_on(int which) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpus[which], &set);
    sched_setaffinity(0, sizeof set, &set);
}

static void touch(volatile char *block, int times) {
    while (times--) *block = 1;
}

int main(int count, char **arguments) {
    cpus[0] = atoi(arguments[1]), cpus[1] = atoi(arguments[2]);
    run_on(0);
    char *idle = cold(4096), *used = busy(4096), *blocks[4];
    touch(leaked(100), 7);
#pragma nounroll
    for (int i = 1; i <= 5; i++) {
        char *block = growing(100 * (size_t)i);
        touch(block, 100 * i);
        usleep(20 * 1000);
        delete[] block;
        usleep(3000);
    }
#pragma nounroll
    for (char *&block : blocks) block = overlapping(64), usleep(5000);
    for (char *block : blocks) delete[] block, usleep(5000);
#pragma nounroll
    for (int i = 0; i < 3; i++) {
        run_on(1);
        char *block = migrating(32);
        run_on(0);
        usleep(3000);
        delete[] block;
        usleep(3000);
    }
    touch(used, 1000000);
    if (count > 3) raise(SIGKILL);
    usleep(1000 * 1000);
    delete[] idle;
    delete[] used;
}
