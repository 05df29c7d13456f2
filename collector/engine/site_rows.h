/* What each site holds right now, in either mode. It is quick enough to take at every scrape and
 * for every point of a history, because it skips the sites that hold nothing. */
#pragma once

#include "snapshot.h"

/* engine/__init__.py decodes this as SiteRows. */
struct site_row {
    uint64_t slot, heap;
    uint64_t live_blocks, live_bytes, unverified_blocks, unverified_bytes;
};

/* The rows are in the order of their slots. False if the segment was truncated, or there is no
 * memory. The caller holds the lock, and frees the array. */
bool site_rows_take(struct merge *merge, struct array *rows);
