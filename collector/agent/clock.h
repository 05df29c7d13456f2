/* The stamps that order events across threads. */
#pragma once

#include <sched.h>
#include <time.h>

#include "../layout.h"
#include "base.h"

SHARED enum stamp_clock stamp_clock;
SHARED bool clock_is_coarse;
/* Whether clock_ns may have to make a system call. */
SHARED bool clock_needs_kernel;
/* Set once a seccomp filter forbids getcpu, which libc calls on some machines. */
SHARED _Atomic bool clock_omits_cpu;

void clock_choose(void);

static inline uint64_t clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

uint64_t portable_stamp(uint16_t *cpu);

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

/* No rule breaks a tie between two lanes safely, so on a coarse clock an event's effects are held
 * back until they can only get a later stamp. */
INLINE void clock_pass(uint64_t stamp) {
    if (unlikely(clock_is_coarse))
        while (clock_ns(CLOCK_MONOTONIC) == stamp) {}
}
