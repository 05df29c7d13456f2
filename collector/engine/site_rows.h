/* A few figures of each site, in either mode: quick enough to take at every scrape. */
#pragma once

#include "snapshot.h"

struct site_row {
    uint64_t slot, heap;
    uint64_t live_blocks, live_bytes, unverified_bytes, peak_bytes;
    uint64_t allocations, allocated_bytes;
    /* When its live blocks were allocated, in ms since the process's start: the mean by bytes, and
     * the earliest. Only with ALL_SITES. */
    uint64_t mean_birth_ms, first_birth_ms;
};

/* In the order of their slots. With LIVE_SITES, those that hold something. False if the segment was
 * truncated, or there is no memory. The caller holds the lock, and frees the array. */
bool site_rows_take(struct merge *merge, enum site_detail detail, struct array *rows);
