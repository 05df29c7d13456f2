/* A lane's stamps. The fence that orders one after other lanes' events triples its cost, and the
 * lane that is the `sole_writer` does without.
 *
 * A lane takes that role with an exchange, and then a fenced stamp. Every event reads the role
 * after it is stamped, and ends another lane's before it is published. So while a lane still has
 * the role, any foreign event that it can know of was stamped before it took it.
 * tests/models/solo.pml checks this. It relies on x86-64 keeping loads in order, and stores. */
#pragma once

#include "../clock.h"

struct stamper {
    uint64_t stamp; /* of its latest event, like the CPU */
    uint16_t cpu, events_until_claim;
    bool was_sole_writer;
};

/* No move to another CPU is as quick. Among busy lanes, each claim costs two cache misses. */
enum { TICKS_ON_ONE_CPU = 4096, EVENTS_PER_CLAIM = 512 };

#ifdef __x86_64__
/* Its address depends on the stamp, or the load could run ahead of the clock. */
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
