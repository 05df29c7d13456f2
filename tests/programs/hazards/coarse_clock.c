/* Preloaded, it makes the clocks move in steps, as they do on some machines. */
#include <dlfcn.h>
#include <time.h>

enum { STEP_NS = 4000 };

int clock_gettime(clockid_t clock, struct timespec *now) {
    static int (*next)(clockid_t, struct timespec *);
    if (!next) next = dlsym(RTLD_NEXT, "clock_gettime");
    int result = next(clock, now);
    now->tv_nsec -= now->tv_nsec % STEP_NS;
    return result;
}
