#include "clock.h"

#include <fcntl.h>
#include <string.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "settings.h"

enum stamp_clock stamp_clock = STAMP_MONOTONIC_NS;
bool clock_is_coarse;

uint64_t portable_stamp(uint16_t *cpu) {
    int saved = errno;
    *cpu = (uint16_t)sched_getcpu();
    errno = saved;
    return clock_ns(CLOCK_MONOTONIC);
}

/* The kernel keeps the TSC as its clock source only while it agrees across CPUs. */
static bool tsc_is_trusted(void) {
#ifdef __x86_64__
    const unsigned extended_features = 0x80000001, has_rdtscp = 1u << 27;
    unsigned eax, ebx, ecx, edx;
    __cpuid(extended_features, eax, ebx, ecx, edx);
    if (!(edx & has_rdtscp)) return false;
    long file =
        sys(openat, AT_FDCWD, "/sys/devices/system/clocksource/clocksource0/current_clocksource",
            O_RDONLY | O_CLOEXEC);
    if (file < 0) return false;
    char source[8] = "";
    sys(read, file, source, sizeof source - 1);
    sys(close, file);
    return strcmp(source, "tsc\n") == 0;
#else
    return false;
#endif
}

void clock_choose(void) {
    if (!settings.portable && tsc_is_trusted()) {
        stamp_clock = STAMP_TSC;
        return;
    }
    /* clock_getres reports the timers' resolution, not the step of the clock. */
    for (int tries = 0; tries < 32 && !clock_is_coarse; tries++) {
        uint64_t earlier = clock_ns(CLOCK_MONOTONIC);
        clock_is_coarse = clock_ns(CLOCK_MONOTONIC) == earlier;
    }
}
