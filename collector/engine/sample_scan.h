/* Reads a sampled process's sites from its segment. The agent keeps the live samples and each
 * site's totals there, so the result is whole even if no event ever arrived. */
#pragma once

#include "births.h"
#include "live_blocks.h"
#include "snapshot.h"

/* reading/estimates.py decodes this. */
struct sampled_site {
    uint64_t id, heap;
    uint64_t live[SAMPLED_TOTALS], allocated[SAMPLED_TOTALS];
    uint64_t unverified[SAMPLED_TOTALS]; /* from before the end of a detachment */
    uint64_t mean_birth_ms, first_birth_ms;
    struct births births;
};

/* Gives the sites that hold something, and `with_totals` also those that ever did. False if the
 * segment was truncated, or there is no memory. The caller holds the lock, and frees the array. */
bool scan_samples(struct merge *merge, bool with_totals, struct array *sites);

/* False if the segment was truncated. */
bool visit_samples(struct merge *merge, block_visitor *visit, void *context);
