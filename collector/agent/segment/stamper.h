/* Stamps a lane's events, with a cheaper clock reading when only one lane is active.
 *
 * A processor may read the TSC early, before loads that come first in the program. An event
 * could then be stamped before another thread's event that caused it. rdtscp prevents that, but
 * costs three times as much as rdtsc. If no other lane has published anything, there is no such
 * cause, and rdtsc is enough.
 *
 * So one lane at a time may hold the role of `sole_writer`. A lane takes the role with an atomic
 * exchange, and then takes one stamp with rdtscp. Every event reads the role after it is
 * stamped, and takes it away from any other lane before it is published. So while a lane still
 * has the role, every other lane's event that it can know of was stamped before it took the
 * role.
 *
 * tests/models/sole_writer.pml checks this. It relies on x86-64 keeping loads in order with
 * loads, and stores with stores. */
#pragma once

#include "../clock.h"

struct stamper {
    uint64_t stamp; /* of the lane's latest event, as is `cpu` */
    uint16_t cpu, events_until_claim;
    bool was_sole_writer;
};

/* rdtsc does not tell the CPU, so it is used only within TICKS_ON_ONE_CPU of the last event: a
 * thread cannot move to another CPU that quickly. A lane claims the role once in
 * EVENTS_PER_CLAIM events, since among busy lanes each claim costs two cache misses. */
enum { TICKS_ON_ONE_CPU = 4096, EVENTS_PER_CLAIM = 512 };

#ifdef __x86_64__
/* Reads the role, no earlier than the clock was read for `stamp`. To force that order, the
 * address is made to depend on the stamp, by adding the stamp ANDed with 0. */
INLINE struct stamper *sole_writer_after(uint64_t stamp, _Atomic(struct stamper *) *sole_writer) {
    __asm__("andq $0, %0" : "+r"(stamp) : : "cc", "memory");
    /* Pairs with the exchange and the store in stamper_take. */
    return load_acquire(sole_writer + stamp);
}
#endif

INLINE uint64_t stamper_take(struct stamper *own, UNUSED _Atomic(struct stamper *) *sole_writer) {
#ifdef __x86_64__
    if (likely(stamp_clock == STAMP_TSC)) {
        if (own->was_sole_writer) {
            uint64_t stamp = __builtin_ia32_rdtsc();
            if (likely(stamp - own->stamp - 1 < TICKS_ON_ONE_CPU &&
                       sole_writer_after(stamp, sole_writer) == own))
                return own->stamp = stamp;
        } else if (unlikely(!own->events_until_claim--)) {
            own->events_until_claim = EVENTS_PER_CLAIM;
            atomic_exchange(sole_writer, own);
        }
        own->stamp = clock_stamp_on(&own->cpu);
        struct stamper *found = sole_writer_after(own->stamp, sole_writer);
        own->was_sole_writer = found == own;
        if (unlikely(found && found != own)) store_release(sole_writer, NULL);
        return own->stamp;
    }
#endif
    return own->stamp = clock_stamp_on(&own->cpu);
}
