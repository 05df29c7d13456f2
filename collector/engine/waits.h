/* Adds up how long a site's blocks waited to be freed, and when. In a backlog, each block waits
 * longer than the one before. Sampling blurs how much a queue holds, but not how long its blocks
 * wait, so these sums show a backlog much sooner than its size does. */
#pragma once

#include <stdint.h>

/* A shorter life is no wait. The same length spaces the frees that count, which bounds their cost
 * and keeps a batch from counting as many. */
enum { SHORTEST_WAIT_MS = 64 };

/* The sums for a line through (time of the free, wait), since the queue was last empty. They are in
 * milliseconds, and times count from `first`. engine/__init__.py decodes this as model.Waits. */
struct waits {
    double count, first, last;
    double first_live_bytes; /* what the site held after the first of these frees */
    double times, waits, squared_times, squared_waits, products;
};

static inline void waits_add(struct waits *sums, uint64_t allocated_ms, uint64_t freed_ms,
                             uint64_t live_bytes) {
    if (freed_ms / SHORTEST_WAIT_MS == (uint64_t)sums->last / SHORTEST_WAIT_MS) return;
    /* A block that arrived after the previous one had left found the queue empty. */
    if (!sums->count || (double)allocated_ms > sums->last)
        *sums = (struct waits){.first = (double)freed_ms, .first_live_bytes = (double)live_bytes};
    double time = (double)freed_ms - sums->first, wait = (double)(freed_ms - allocated_ms);
    sums->count++;
    sums->last = (double)freed_ms;
    sums->times += time;
    sums->waits += wait;
    sums->squared_times += time * time;
    sums->squared_waits += wait * wait;
    sums->products += time * wait;
}
