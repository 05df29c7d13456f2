/* When a site's live blocks were allocated. */
#pragma once

#include <stdint.h>

struct births {
    double bytes, byte_stamps;
    uint64_t first_stamp;
};

static inline void births_add(struct births *births, uint64_t stamp, uint64_t bytes) {
    if (!births->first_stamp || stamp < births->first_stamp) births->first_stamp = stamp;
    births->bytes += (double)bytes;
    births->byte_stamps += (double)bytes * (double)stamp;
}

static inline uint64_t births_mean_stamp(const struct births *births) {
    double mean = births->bytes ? births->byte_stamps / births->bytes : 0;
    return mean > (double)births->first_stamp && mean < 0x1p64 ? (uint64_t)mean
                                                               : births->first_stamp;
}
