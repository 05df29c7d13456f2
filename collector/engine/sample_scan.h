/* Reads a sampled process's sites out of its segment, which takes no history. */
#pragma once

#include "births.h"
#include "snapshot.h"

struct sampled_site {
    uint64_t id, heap;
    uint64_t live[SAMPLED_TOTALS], allocated[SAMPLED_TOTALS];
    uint64_t unverified[SAMPLED_TOTALS]; /* from before the end of a detachment */
    struct births births;
};

/* Gives the sites that hold something, and with ALL_SITES those that ever did. False if the segment
 * was truncated, or there is no memory. The caller holds the lock, and frees the array. */
bool scan_samples(struct merge *merge, enum site_detail detail, struct array *sites);
