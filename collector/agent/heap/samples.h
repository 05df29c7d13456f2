/* Sampled mode: picks a few blocks at random, and keeps each in the segment for as long as it
 * lives.
 *
 * The live samples, each site's totals and each heap's peak are all in the segment, so they are
 * right even if no daemon reads the events. The events only add the histograms, and each site's
 * share of the peak. */
#pragma once

#include "heap.h"

/* Called in place of publishing each event that exact mode would have published. */
void samples_follow(struct heap_call call, enum event_kind kind, const void *block, size_t size,
                    const struct caller *caller);

/* For a heap whose every block is a sample, and stands only for itself. The event is an
 * EVENT_ALLOCATE, an EVENT_SET_SIZE or an EVENT_FREE, as exact mode would publish it. */
void samples_follow_always(const struct heap_call *call, const struct event *event);
