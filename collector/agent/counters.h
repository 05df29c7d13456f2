/* Counters. Each thread adds to a cell of its own, so no increment is lost or contended, however
 * full the ring is. */
#pragma once

#include "loader.h"
#include "writer.h"

/* ITT's types of context: the odd ones up to the last text are texts, the even ones wide texts. */
enum { CONTEXT_LAST_TEXT = 8, CONTEXT_TYPES = 18 };

/* A text is a pointer that stays valid. */
struct counter_context {
    _Atomic uint32_t bound; /* a mask of types */
    _Atomic uint64_t values[CONTEXT_TYPES];
};

struct counter {
    const char *name, *domain;
    enum counter_type type;
    /* Of a value that is set; 0 if the host named no known type. */
    size_t width;
    struct record_cache record;
    _Atomic(struct counter_context *) context; /* kept for forked children */
};

/* 0 for an unknown type. */
static inline size_t width_of(int type) {
    static const size_t widths[] = {
        [COUNTER_U64] = 8, [COUNTER_S64] = 8, [COUNTER_U32] = 4,   [COUNTER_S32] = 4,
        [COUNTER_U16] = 2, [COUNTER_S16] = 2, [COUNTER_FLOAT] = 4, [COUNTER_DOUBLE] = 8,
    };
    return (unsigned)type < LENGTH(widths) ? widths[type] : 0;
}

/* Reports the counter from now on, or again after it was destroyed. */
void counter_open(struct counter *counter);
void counter_destroy(struct counter *counter);
void counter_set(struct counter *counter, const void *value);
/* `value` is a number, or a text that stays valid. */
void counter_describe(struct counter *counter, int type, uint64_t value);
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
