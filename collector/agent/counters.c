#include "counters.h"

#include <string.h>

#include "handles.h"
#include "spans/trace.h"

/* Lists a counter's cells, for `counter_set`. */
struct counter_cell {
    struct cell_record *cell;
    struct counter_cell *older;
};

/* One call on one counter. The figures are right without a writer too; only the event is missing.
 */
struct access {
    struct session *session;
    struct writer *writer;
    struct counter_record *record;
    uint32_t id;
};

static void offer(const struct access *access, enum event_kind kind, uint64_t value) {
    struct event event = {.kind = kind, .address = access->id, .value = value};
    if (access->writer && access->id) lane_offer(&access->writer->lane, event);
}

static void publish_context(const struct access *access, struct counter *counter) {
    struct session *session = access->session;
    /* These two pair with the exchange and the `or` in counter_describe. */
    struct counter_context *context = load_acquire(&counter->context);
    uint32_t bound = context && access->id ? load_acquire(&context->bound) : 0;
    for (uint32_t type = 1; bound >> type; type++) {
        uint64_t key = hash_word(hash_word(0, CELL_CONTEXT), (uint64_t)access->id << 32 | type);
        uint32_t id = bound >> type & 1 ? shared_cell(session, key, CELL_CONTEXT, access->id) : 0;
        if (!id) continue;
        struct cell_record *cell = table_record(&session->segment, TABLE_CELLS, id);
        /* Pairs with the release store in counter_describe: a text is complete. */
        uint64_t value = load_acquire(&context->values[type]);
        if (type <= CONTEXT_LAST_TEXT) value = session_name(session, (const char *)value);
        /* Both pair with the engine's acquire loads in Reader.read_words. */
        store_release(&cell->values[CONTEXT_VALUE], value);
        store_release(&cell->values[CONTEXT_TYPE], type);
    }
}

static void add_record(struct access *access, struct counter *counter) {
    struct segment *segment = &access->session->segment;
    struct counter_record *record;
    access->id = table_append(segment, TABLE_COUNTERS, 1, (void **)&record);
    if (access->id) {
        record->name = segment_add_name(segment, counter->name, MAX_NAME);
        record->domain = segment_add_name(segment, counter->domain, MAX_NAME);
    }
    if (!record_remember(&counter->record, access->session, &access->id) || !access->id) return;
    /* Pairs with the engine's acquire loads in Reader.read_words: a record with a type has names.
     */
    store_release(&record->type, counter->type);
    offer(access, EVENT_COUNTER_CREATE, 0);
    publish_context(access, counter);
}

static bool access_begin(struct access *access, struct counter *counter) {
    if (!(access->session = session_enter(true))) return false;
    if ((access->writer = writer_enter(access->session))) loader_poll(&access->writer->modules);
    if (!record_recall(&counter->record, access->session, &access->id)) add_record(access, counter);
    access->record = table_record(&access->session->segment, TABLE_COUNTERS, access->id);
    return true;
}

static void access_end(const struct access *access) {
    if (access->writer) writer_leave(access->writer);
    session_leave();
}

void counter_open(struct counter *counter) {
    struct access access;
    if (!access_begin(&access, counter)) return;
    if (atomic_fetch_and(&access.record->flags, ~(uint32_t)COUNTER_DESTROYED) & COUNTER_DESTROYED)
        offer(&access, EVENT_COUNTER_CREATE, 0);
    access_end(&access);
}

void counter_destroy(struct counter *counter) {
    struct access access;
    if (!access_begin(&access, counter)) return;
    atomic_fetch_or(&access.record->flags, COUNTER_DESTROYED);
    offer(&access, EVENT_COUNTER_DESTROY, 0);
    access_end(&access);
}

void counter_describe(struct counter *counter, int type, uint64_t value) {
    struct counter_context *context = load_acquire(&counter->context), *fresh;
    if (!context && (fresh = handle_take(sizeof *fresh)) &&
        atomic_compare_exchange_strong(&counter->context, &context, fresh))
        context = fresh;
    if (!context) return;
    store_release(&context->values[type], value); /* pairs with publish_context */
    atomic_fetch_or(&context->bound, 1u << type);
    struct access access;
    if (!access_begin(&access, counter)) return;
    publish_context(&access, counter);
    access_end(&access);
}

static uint64_t net_of(_Atomic uint64_t *values) {
    return load_relaxed(&values[COUNTER_INCREMENTS]) - load_relaxed(&values[COUNTER_DECREMENTS]);
}

/* The steps so far stay in their cells, and the base makes up the difference. */
void counter_set(struct counter *counter, const void *value) {
    struct access access;
    if (!value || !counter->width || !access_begin(&access, counter)) return;
    if (access.id) {
        uint64_t bits = 0, steps = net_of(access.record->shared);
        memcpy(&bits, value, counter->width);
        /* Pairs with the exchange in add_cell. */
        struct counter_cell *listed = load_acquire(&access.session->counter_cells[access.id]);
        for (; listed; listed = listed->older) steps += net_of(listed->cell->values);
        store_relaxed(&access.record->base, bits - steps);
        if (!(load_relaxed(&access.record->flags) & COUNTER_WAS_SET))
            atomic_fetch_or(&access.record->flags, COUNTER_WAS_SET);
        offer(&access, EVENT_COUNTER_SET, bits);
        if (settings.traces && access.writer) trace_counter(access.writer, access.id, bits);
    }
    access_end(&access);
}

static struct cell_record *counter_cell_of(const struct writer *writer, uint32_t id) {
    struct cell_record **page = writer->counter_cells[id / COUNTERS_PER_PAGE];
    return page ? page[id % COUNTERS_PER_PAGE] : NULL;
}

static void take_place(struct writer *writer, struct counter *counter, struct cell_record *cell) {
    struct cached_counter *place = counter_place(writer->fast, counter);
    if (!place->cell) place->cell = cell;
    /* Pairs with counter_add_fast, in a signal handler. */
    atomic_signal_fence(memory_order_release);
    if (place->cell != cell || load_relaxed(&place->counter) == counter) return;
    store_relaxed(&place->counter, counter);
    if (session_was_detached_meanwhile()) store_relaxed(&place->counter, NULL);
}

static struct cell_record *add_cell(const struct access *access) {
    struct arena *arena = &access->session->arena;
    struct cell_record ***page = &access->writer->counter_cells[access->id / COUNTERS_PER_PAGE];
    if (!*page && !(*page = arena_take(arena, COUNTERS_PER_PAGE * sizeof **page))) return NULL;
    struct cell_record *cell = writer_add_cell(access->writer, CELL_COUNTER, access->id);
    struct counter_cell *listed = cell ? arena_take(arena, sizeof *listed) : NULL;
    if (!listed) return NULL;
    _Atomic(struct counter_cell *) *newest = &access->session->counter_cells[access->id];
    *listed = (struct counter_cell){cell, load_relaxed(newest)};
    while (!atomic_compare_exchange_weak(newest, &listed->older, listed)) {}
    return (*page)[access->id % COUNTERS_PER_PAGE] = cell;
}

void counter_add_slowly(struct counter *counter, enum counter_value which, uint64_t step) {
    struct access access;
    if (counter->type != COUNTER_U64 || !access_begin(&access, counter)) return;
    struct cell_record *cell =
        access.writer ? counter_cell_of(access.writer, access.id) ?: add_cell(&access) : NULL;
    if (cell) take_place(access.writer, counter, cell);
    if (cell)
        cell_add(&cell->values[which], step);
    else
        add_relaxed(&access.record->shared[which], step);
    access_end(&access);
}
