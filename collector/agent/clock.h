/* The clock that stamps events. The daemon merges all threads' events in the order of their
 * stamps, so an event must be stamped later than any event in another thread that caused it.
 *
 * A stamp is a reading of the processor's time stamp counter (TSC) where that can be trusted,
 * and of CLOCK_MONOTONIC otherwise. */
#pragma once

#include <sched.h>
#include <time.h>

#include "../layout.h"
#include "base.h"

SHARED enum stamp_clock stamp_clock;
/* Whether two readings in a row can be equal. */
SHARED bool clock_is_coarse;
/* Whether clock_ns may have to make a system call. */
SHARED bool clock_needs_kernel;
/* Set once a seccomp filter forbids getcpu, which libc calls on some machines. */
SHARED _Atomic bool clock_omits_cpu;

/* Sets the variables above. It is called once, when the agent starts. */
void clock_choose(void);

static inline uint64_t clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

uint64_t portable_stamp(uint16_t *cpu);

/* Returns a stamp, and sets `cpu` to the processor on which it was taken. */
INLINE uint64_t clock_stamp_on(uint16_t *cpu) {
#ifdef __x86_64__
    if (likely(stamp_clock == STAMP_TSC)) {
        /* rdtscp waits for earlier loads. Plain rdtsc could stamp an allocation before the load
         * that saw the block freed. Linux keeps the CPU in the low 12 bits of the third result. */
        uint32_t low, high, processor;
        __asm__ volatile("rdtscp" : "=a"(low), "=d"(high), "=c"(processor) : : "memory");
        *cpu = processor & 0xfff;
        return (uint64_t)high << 32 | low;
    }
#endif
    return portable_stamp(cpu);
}

static inline uint64_t clock_stamp(void) {
    uint16_t cpu;
    return clock_stamp_on(&cpu);
}

/* Waits until the clock has moved past `stamp`. On a coarse clock, a free and the allocation
 * that reuses its address in another thread could get the same stamp, and the daemon could not
 * tell which came first. So a thread does not go on from an event until any later one must get a
 * later stamp. */
INLINE void clock_pass(uint64_t stamp) {
    if (unlikely(clock_is_coarse))
        while (clock_ns(CLOCK_MONOTONIC) == stamp) {}
}
