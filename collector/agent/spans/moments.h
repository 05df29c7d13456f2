/* The moments at which spans begin and end. ITT lets a program give them on a clock of its own,
 * called a clock domain, which is converted to CLOCK_MONOTONIC here. */
#pragma once

#include "../clock.h"
#include "../itt/calls.h"

#define NOW ((struct moment){.ticks = UINT64_MAX}) /* ITT's "no timestamp" */

struct moment {
    uint64_t ticks;
    struct program_clock *clock; /* NULL: CLOCK_MONOTONIC in ns, as get_timestamp gives it */
};

/* The moment that the program means by `ticks` on `clock`. This may call the program's own function
 * that describes the clock, so it must be called before spans_enter. */
struct moment moment_on(struct itt_clock *clock, uint64_t ticks);

/* The moment on CLOCK_MONOTONIC. */
uint64_t moment_ns(struct moment moment);
uint64_t ns_between_foreign(struct moment start, struct moment end);

/* If `end` is before `start`, the result is a very large number. */
INLINE uint64_t ns_between(struct moment start, struct moment end) {
    return likely(!start.clock && !end.clock) ? end.ticks - start.ticks
                                              : ns_between_foreign(start, end);
}
