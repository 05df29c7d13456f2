/* Writes batches of a timeline's events to the spool. spool.h has the format. */
#include "spool.h"

#include <errno.h>
#include <pthread.h>
#include <stddef.h>
#include <stdlib.h>
#include <unistd.h>

_Atomic int spool_file = -1, spool_error;

/* A batch may take several writes, and another thread's batch must not come between them. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void spool_flush(struct spool_batch *batch) {
    if (!batch || !batch->count) return;
    size_t size = offsetof(struct spool_batch, events) + batch->count * sizeof(struct event);
    pthread_mutex_lock(&lock);
    for (size_t done = 0; done < size && !spool_error;) {
        ssize_t written = write(spool_file, (char *)batch + done, size - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR)
            spool_error = errno;
    }
    pthread_mutex_unlock(&lock);
    batch->count = 0;
}

void spool_add(struct spool_batch **place, const struct segment_header *header, struct event event,
               uint16_t lane) {
    if (spool_file < 0) return;
    if (!*place && !(*place = calloc(1, sizeof **place))) {
        spool_error = ENOMEM;
        return;
    }
    struct spool_batch *batch = *place;
    batch->pid = header->pid;
    batch->started_unix_ns = header->started_unix_ns;
    event.cpu = lane;
    batch->events[batch->count++] = event;
    if (batch->count == SPOOL_BATCH_EVENTS) spool_flush(batch);
}
