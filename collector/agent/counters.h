/* Counters. Each thread adds to a cell of its own, so no increment is lost or contended, however
 * full the ring is. */
#pragma once

#include "loader.h"
#include "writer.h"

struct counter {
    const char *name, *domain;
    enum counter_type type;
    /* Of a value that is set; 0 if the host named no known type. */
    size_t width;
    struct record_cache record;
};

/* Reports the counter from now on, or again after it was destroyed. */
void counter_open(struct counter *counter);
void counter_destroy(struct counter *counter);
void counter_set(struct counter *counter, const void *value);
void counter_add_slowly(struct counter *counter, enum counter_value which, uint64_t step);

INLINE struct cell_record *counter_cell_of(const struct writer *writer, uint32_t id) {
    struct cell_record **page = writer->counter_cells[id / COUNTERS_PER_PAGE];
    return likely(page) ? page[id % COUNTERS_PER_PAGE] : NULL;
}

INLINE void counter_add(struct counter *counter, enum counter_value which, uint64_t step) {
    struct session *session = session_enter(false);
    struct writer *writer = likely(session) ? writer_if_claimed(session) : NULL;
    uint32_t id;
    bool ready = writer && record_recall(&counter->record, session, &id) && !loader_has_changed();
    struct cell_record *cell = likely(ready) ? counter_cell_of(writer, id) : NULL;
    if (likely(cell))
        cell_add(&cell->values[which], step);
    else
        counter_add_slowly(counter, which, step);
    if (likely(session)) session_leave();
}
