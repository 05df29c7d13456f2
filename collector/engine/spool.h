/* Writes the events of a timeline (`run --trace`) to a file, called the spool. Python reads and
 * formats them from there at its own pace, so a slow formatter does not hold up the target.
 *
 * The file is a sequence of `spool_batch` records, each cut off after its `count` events. An
 * event's `cpu` field holds the number of its lane. */
#pragma once

#include <stdbool.h>

#include "../layout.h"

enum { SPOOL_BATCH_EVENTS = 2048 };

struct spool_batch {
    uint64_t pid, started_unix_ns, count;
    struct event events[SPOOL_BATCH_EVENTS];
};

/* The descriptor of the spool, which all readers share. While it is -1, the events are dropped. */
extern _Atomic int spool_file;
/* The errno of the first write that failed. Nothing is written after it. */
extern _Atomic int spool_error;

/* Adds an event to a process's batch, and writes the batch out when it is full. `*batch` may be
 * NULL at first, and is then allocated. */
void spool_add(struct spool_batch **batch, const struct segment_header *header, struct event event,
               uint16_t lane);
/* Writes out and empties a batch, which may be NULL. */
void spool_flush(struct spool_batch *batch);
