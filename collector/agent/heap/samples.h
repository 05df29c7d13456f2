/* Sampled mode: picks blocks, keeps them in the segment while they live, and publishes them.
 *
 * The live heap, each site's totals and each heap's peak are all in the segment, so they do not
 * depend on any event arriving. The events only add the histograms and the sites' shares of the
 * peak. */
#pragma once

#include "heap.h"

/* Takes what exact mode would have published. */
void samples_follow(struct heap_call call, enum event_kind kind, const void *block, size_t size,
                    const struct caller *caller);
