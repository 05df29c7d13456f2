#include "stopwatch.h"

/* The TSC's rate is measured over a base that is at least 64 times as long as the stretch for which
 * it is then used, which keeps the error small. */
enum { TRUSTED_TICKS = 1 << 18, LEAST_BASE_TICKS = 1 << 24, LONGEST_BASE_TICKS = 1 << 30 };
/* A reading that took longer than this was interrupted, so its two clocks do not belong
 * together. */
enum { LONGEST_READING_TICKS = 500 };

uint64_t stopwatch_set(struct stopwatch *watch) {
    if (stamp_clock != STAMP_TSC) return clock_ns(CLOCK_MONOTONIC);
    uint64_t before = clock_stamp(), ns = clock_ns(CLOCK_MONOTONIC), took = clock_stamp() - before;
    if (took > LONGEST_READING_TICKS) return ns;
    struct clock_pair now = watch->latest = (struct clock_pair){before + took / 2, ns};
    uint64_t base = now.ticks - watch->earlier.ticks, base_ns = ns - watch->earlier.ns;
    if (base < LEAST_BASE_TICKS) return ns;
    /* A very long base may include a suspension of the machine, when only one of the clocks ran. */
    if (base < LONGEST_BASE_TICKS && base_ns < UINT32_MAX) {
        watch->ns_per_tick = (base_ns << 32) / base;
        watch->trusted_ticks = TRUSTED_TICKS;
    }
    watch->earlier = now;
    return ns;
}
