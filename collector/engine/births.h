/* Adds up when a site's live blocks were allocated, which tells a leak from a working set. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct births {
    double bytes, byte_stamps; /* the second is the sum of each block's size times its stamp */
    uint64_t first_stamp;
};

/* Milliseconds from `origin` to `stamp`. `ms_per_tick` is scaled by 2^64. */
static inline uint64_t ms_between(uint64_t origin, uint64_t stamp, uint64_t ms_per_tick) {
    uint64_t ticks = stamp > origin ? stamp - origin : 0;
    return (uint64_t)((unsigned __int128)ticks * ms_per_tick >> 64);
}

static inline void births_add(struct births *births, uint64_t stamp, uint64_t bytes) {
    if (!births->first_stamp || stamp < births->first_stamp) births->first_stamp = stamp;
    births->bytes += (double)bytes;
    births->byte_stamps += (double)bytes * (double)stamp;
}

static inline void births_merge(struct births *births, const struct births *more) {
    if (more->first_stamp) births_add(births, more->first_stamp, 0);
    births->bytes += more->bytes;
    births->byte_stamps += more->byte_stamps;
}

/* The mean time of birth, weighted by bytes, and the earliest one. */
static inline void births_in_ms(const struct births *births, uint64_t origin, uint64_t ms_per_tick,
                                uint64_t *mean_ms, uint64_t *first_ms) {
    double mean = births->bytes ? births->byte_stamps / births->bytes : 0;
    bool is_usable = mean > (double)births->first_stamp && mean < 0x1p64;
    *mean_ms = ms_between(origin, is_usable ? (uint64_t)mean : births->first_stamp, ms_per_tick);
    *first_ms = ms_between(origin, births->first_stamp, ms_per_tick);
}
