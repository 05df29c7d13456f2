/* One thread's CLOCK_MONOTONIC at a third of the cost: for a moment after each true reading, the
 * TSC carries it on. It never runs backwards, and strays by some tens of nanoseconds. */
#pragma once

#include "../clock.h"

/* By less than this, it may be behind a reading from elsewhere. */
enum { STOPWATCH_ERROR_NS = 1000 };

struct clock_pair {
    uint64_t ticks, ns;
};

struct stopwatch {
    struct clock_pair latest, earlier; /* true readings */
    uint64_t ns_per_tick;              /* times 2^32 */
    uint64_t trusted_ticks;            /* 0 until the rate is known */
    uint64_t shown_ns;
};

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
