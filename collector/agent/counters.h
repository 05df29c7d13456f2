/* Counters. Each thread adds to a cell of its own, so no increment is lost or contended, however
 * full the ring is. */
#pragma once

#include "modules/loader.h"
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
/* Does nothing unless it is a u64. */
void counter_add_slowly(struct counter *counter, enum counter_value which, uint64_t step);

INLINE struct cached_counter *counter_place(struct fast_state *fast,
                                            const struct counter *counter) {
    return &fast->counters[(uint32_t)(uintptr_t)counter * 0x9e3779b1u >>
                           (32 - CACHED_COUNTER_BITS)];
}

/* False if the counter, which may be NULL, needs the slow way. Like the shim's fast path, this one
 * needs only the fast, which fork wipes. */
INLINE bool counter_add_fast(const struct counter *counter, enum counter_value which,
                             uint64_t step) {
    struct cached_counter *place = counter_place(this_thread.fast, counter);
    struct cell_record *cell = place->cell;
    /* Pairs with take_place, in a signal handler: a place never gets another cell. */
    atomic_signal_fence(memory_order_acquire);
    if (unlikely(load_relaxed(&place->counter) != counter) || unlikely(!cell) ||
        unlikely(!counter) || unlikely(loader_has_changed()))
        return false;
    cell_add(&cell->values[which], step);
    return true;
}
