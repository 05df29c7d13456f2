/* When a span begins and ends: on our clock, or on one of the program's. */
#pragma once

#include "../clock.h"
#include "../itt/calls.h"

#define NOW ((struct moment){.ticks = UINT64_MAX}) /* ITT's "no timestamp" */

struct moment {
    uint64_t ticks;
    struct program_clock *clock; /* NULL: CLOCK_MONOTONIC in ns, as get_timestamp gives it */
};

/* May call the program's own function, so it comes before the agent is entered. */
struct moment moment_on(struct itt_clock *clock, uint64_t ticks);

uint64_t moment_ns(struct moment moment);
uint64_t ns_between_foreign(struct moment start, struct moment end);

/* Modulo 2^64. */
INLINE uint64_t ns_between(struct moment start, struct moment end) {
    return likely(!start.clock && !end.clock) ? end.ticks - start.ticks
                                              : ns_between_foreign(start, end);
}
