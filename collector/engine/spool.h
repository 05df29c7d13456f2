/* Passes a timeline's events on to a file, from which Python formats them at its own pace.
 *
 * The file is a run of batches: a heading, and then its events, each with its lane in `cpu`. */
#pragma once

#include <stdbool.h>

#include "../layout.h"

enum { SPOOL_BATCH_EVENTS = 2048 };

struct spool_batch {
    uint64_t pid, started_unix_ns, count;
    struct event events[SPOOL_BATCH_EVENTS];
};

/* For all readers. Without a file, -1, the events are dropped. */
extern _Atomic int spool_file;
/* The errno of the first write that failed. Nothing is written after it. */
extern _Atomic int spool_error;

/* `*batch` is made when it is first needed. */
void spool_add(struct spool_batch **batch, const struct segment_header *header, struct event event,
               uint16_t lane);
void spool_flush(struct spool_batch *batch);
