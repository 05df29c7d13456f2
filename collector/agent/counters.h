/* ITT's counters. Each thread adds to a cell of its own in the segment, and the daemon sums the
 * cells. So threads never contend, and no step is lost however full a lane is. */
#pragma once

#include "modules/loader.h"
#include "writer.h"

/* A context is a fact about a counter, such as its units, and ITT numbers the types of context.
 * Up to CONTEXT_LAST_TEXT, odd types are texts and even ones the same as wide texts. The rest
 * are numbers. */
enum { CONTEXT_LAST_TEXT = 8, CONTEXT_TYPES = 18 };

/* The contexts of one counter, by type. The value of a text is a pointer that stays valid. */
struct counter_context {
    _Atomic uint32_t bound; /* a bit for each type that has a value */
    _Atomic uint64_t values[CONTEXT_TYPES];
};

struct counter {
    const char *name, *domain;
    enum counter_type type;
    /* The size of a value in bytes, or 0 if the program named no known type. */
    size_t width;
    struct record_cache record;
    _Atomic(struct counter_context *) context; /* kept for forked children */
};

/* Returns the size in bytes of a `counter_type`, or 0 for an unknown one. */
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
/* Sets one of the counter's contexts. `value` is a number, or a text that stays valid. */
void counter_describe(struct counter *counter, int type, uint64_t value);
/* Increments or decrements a counter. As in ITT, that does nothing unless it is a u64. */
void counter_add_slowly(struct counter *counter, enum counter_value which, uint64_t step);

INLINE struct cached_counter *counter_place(struct fast_state *fast,
                                            const struct counter *counter) {
    return &fast->counters[(uint32_t)(uintptr_t)counter * 0x9e3779b1u >>
                           (32 - CACHED_COUNTER_BITS)];
}

/* The fast path of an increment or a decrement. It returns false if the caller must use
 * counter_add_slowly, or if `counter` is NULL. Like the shim's fast path, it needs only the
 * thread's fast state. */
INLINE bool counter_add_fast(const struct counter *counter, enum counter_value which,
                             uint64_t step) {
    struct cached_counter *place = counter_place(this_thread.fast, counter);
    struct cell_record *cell = place->cell;
    /* Pairs with open_fast_path, in a signal handler: a place never gets another cell. */
    atomic_signal_fence(memory_order_acquire);
    if (unlikely(load_relaxed(&place->counter) != counter) || unlikely(!cell) ||
        unlikely(!counter) || unlikely(loader_has_changed()))
        return false;
    cell_add(&cell->values[which], step);
    return true;
}
