#include "clock.h"

#include <fcntl.h>
#include <string.h>
#include <sys/auxv.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "settings.h"

enum stamp_clock stamp_clock = STAMP_MONOTONIC_NS;
bool clock_is_coarse, clock_needs_kernel;
_Atomic bool clock_omits_cpu;

uint64_t portable_stamp(uint16_t *cpu) {
    int saved = errno;
    *cpu = load_relaxed(&clock_omits_cpu) ? 0 : (uint16_t)sched_getcpu();
    errno = saved;
    return clock_ns(CLOCK_MONOTONIC);
}

enum { LONGEST_SOURCE = 32 };

/* Reads the name of the kernel's clock source, with its newline. It stays empty if unknown. */
static void read_clock_source(char source[LONGEST_SOURCE]) {
    long file =
        sys(openat, AT_FDCWD, "/sys/devices/system/clocksource/clocksource0/current_clocksource",
            O_RDONLY | O_CLOEXEC);
    if (file < 0) return;
    sys(read, file, source, LONGEST_SOURCE - 1);
    sys(close, file);
}

static bool has_rdtscp(void) {
#ifdef __x86_64__
    const unsigned extended_features = 0x80000001, rdtscp_bit = 1u << 27;
    unsigned eax, ebx, ecx, edx;
    __cpuid(extended_features, eax, ebx, ecx, edx);
    return edx & rdtscp_bit;
#else
    return false;
#endif
}

void clock_choose(void) {
    char source[LONGEST_SOURCE] = "";
    read_clock_source(source);
    /* The kernel keeps the TSC as its clock source only while it agrees across CPUs. */
    bool is_tsc = strcmp(source, "tsc\n") == 0;
    /* With these two sources, the vDSO reads the time without entering the kernel. */
    clock_needs_kernel =
        !getauxval(AT_SYSINFO_EHDR) || !(is_tsc || strcmp(source, "arch_sys_counter\n") == 0);
    if (!settings.portable && is_tsc && has_rdtscp()) {
        stamp_clock = STAMP_TSC;
        return;
    }
    /* The clock is coarse if two readings in a row can be equal. clock_getres cannot tell us: it
     * reports the resolution of timers, not the step of the clock. */
    for (int tries = 0; tries < 32 && !clock_is_coarse; tries++) {
        uint64_t earlier = clock_ns(CLOCK_MONOTONIC);
        clock_is_coarse = clock_ns(CLOCK_MONOTONIC) == earlier;
    }
}
