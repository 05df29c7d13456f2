/* A cheaper CLOCK_MONOTONIC for one thread, at about a third of the cost.
 *
 * Reading the processor's time stamp counter (TSC) is much faster than clock_gettime. So for about
 * 0.1 ms after each true reading of the clock, the stopwatch adds the TSC's ticks to that reading.
 * It never runs backwards, and is off by some tens of nanoseconds. */
#pragma once

#include "../clock.h"

/* The stopwatch is never this far behind a true reading of the clock. */
enum { STOPWATCH_ERROR_NS = 1000 };

/* The TSC and CLOCK_MONOTONIC, read at the same moment. */
struct clock_pair {
    uint64_t ticks, ns;
};

struct stopwatch {
    struct clock_pair latest, earlier; /* true readings */
    uint64_t ns_per_tick;              /* times 2^32 */
    uint64_t trusted_ticks; /* for how long `latest` is used; 0 until the rate is known */
    uint64_t shown_ns;      /* the latest result */
};

/* Takes a true reading, updates the TSC's rate, and returns the time. */
uint64_t stopwatch_set(struct stopwatch *watch);

INLINE uint64_t stopwatch_read(struct stopwatch *watch) {
    uint64_t ns = 0;
#ifdef __x86_64__
    uint64_t ticks = watch->trusted_ticks ? __builtin_ia32_rdtsc() - watch->latest.ticks : 0;
    if (likely(ticks < watch->trusted_ticks))
        ns = watch->latest.ns + (ticks * watch->ns_per_tick >> 32);
#endif
    if (unlikely(!ns)) ns = stopwatch_set(watch);
    return watch->shown_ns = ns > watch->shown_ns ? ns : watch->shown_ns;
}
