#include "counters.h"

#include <string.h>

#include "handles.h"
#include "spans/trace.h"

/* An entry in the list of one counter's cells, which counter_set has to sum. */
struct counter_cell {
    struct cell_record *cell;
    struct counter_cell *older;
};

/* What one call on a counter works with. `writer` may be NULL: the counter's value is right even
 * then, and only the event is missing. */
struct counter_call {
    struct session *session;
    struct writer *writer;
    struct counter_record *record;
    uint32_t id;
};

static void offer(const struct counter_call *call, enum event_kind kind, uint64_t value) {
    struct event event = {.kind = kind, .address = call->id, .value = value};
    if (call->writer && call->id) lane_offer(&call->writer->lane, event);
}

static void publish_context(const struct counter_call *call, struct counter *counter) {
    struct session *session = call->session;
    /* These two pair with the exchange and the `or` in counter_describe. */
    struct counter_context *context = load_acquire(&counter->context);
    uint32_t bound = context && call->id ? load_acquire(&context->bound) : 0;
    for (uint32_t type = 1; bound >> type; type++) {
        uint64_t key = hash_word(hash_word(0, CELL_CONTEXT), (uint64_t)call->id << 32 | type);
        uint32_t id = bound >> type & 1 ? shared_cell(session, key, CELL_CONTEXT, call->id) : 0;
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

static void add_record(struct counter_call *call, struct counter *counter) {
    struct segment *segment = &call->session->segment;
    struct counter_record *record;
    call->id = table_append(segment, TABLE_COUNTERS, 1, (void **)&record);
    if (call->id) {
        record->name = segment_add_name(segment, counter->name, MAX_NAME);
        record->domain = segment_add_name(segment, counter->domain, MAX_NAME);
    }
    if (!record_remember(&counter->record, call->session, &call->id) || !call->id) return;
    /* Pairs with the engine's acquire loads in Reader.read_words: a record with a type has names.
     */
    store_release(&record->type, counter->type);
    offer(call, EVENT_COUNTER_CREATE, 0);
    publish_context(call, counter);
}

static bool call_begin(struct counter_call *call, struct counter *counter) {
    if (!(call->session = session_enter(true))) return false;
    if ((call->writer = writer_enter(call->session))) loader_poll(&call->writer->modules);
    if (!record_recall(&counter->record, call->session, &call->id)) add_record(call, counter);
    call->record = table_record(&call->session->segment, TABLE_COUNTERS, call->id);
    return true;
}

static void call_end(const struct counter_call *call) {
    if (call->writer) writer_leave(call->writer);
    session_leave();
}

void counter_open(struct counter *counter) {
    struct counter_call call;
    if (!call_begin(&call, counter)) return;
    if (atomic_fetch_and(&call.record->flags, ~(uint32_t)COUNTER_DESTROYED) & COUNTER_DESTROYED)
        offer(&call, EVENT_COUNTER_CREATE, 0);
    call_end(&call);
}

void counter_destroy(struct counter *counter) {
    struct counter_call call;
    if (!call_begin(&call, counter)) return;
    atomic_fetch_or(&call.record->flags, COUNTER_DESTROYED);
    offer(&call, EVENT_COUNTER_DESTROY, 0);
    call_end(&call);
}

void counter_describe(struct counter *counter, int type, uint64_t value) {
    struct counter_context *context = load_acquire(&counter->context), *fresh;
    if (!context && (fresh = handle_take(sizeof *fresh)) &&
        atomic_compare_exchange_strong(&counter->context, &context, fresh))
        context = fresh;
    if (!context) return;
    store_release(&context->values[type], value); /* pairs with publish_context */
    atomic_fetch_or(&context->bound, 1u << type);
    struct counter_call call;
    if (!call_begin(&call, counter)) return;
    publish_context(&call, counter);
    call_end(&call);
}

static uint64_t net_of(_Atomic uint64_t *values) {
    return load_relaxed(&values[COUNTER_INCREMENTS]) - load_relaxed(&values[COUNTER_DECREMENTS]);
}

/* A counter's value is its base plus all threads' steps. Other threads' cells cannot be reset,
 * so setting it stores the base that gives the wanted value. */
void counter_set(struct counter *counter, const void *value) {
    struct counter_call call;
    if (!value || !counter->width || !call_begin(&call, counter)) return;
    if (call.id) {
        uint64_t bits = 0, steps = net_of(call.record->shared);
        memcpy(&bits, value, counter->width);
        /* Pairs with the exchange in add_cell. */
        struct counter_cell *listed = load_acquire(&call.session->counter_cells[call.id]);
        for (; listed; listed = listed->older) steps += net_of(listed->cell->values);
        store_relaxed(&call.record->base, bits - steps);
        if (!(load_relaxed(&call.record->flags) & COUNTER_WAS_SET))
            atomic_fetch_or(&call.record->flags, COUNTER_WAS_SET);
        offer(&call, EVENT_COUNTER_SET, bits);
        if (settings.traces && call.writer) trace_counter(call.writer, call.id, bits);
    }
    call_end(&call);
}

static struct cell_record *counter_cell_of(const struct writer *writer, uint32_t id) {
    struct cell_record **page = writer->counter_cells[id / COUNTERS_PER_PAGE];
    return page ? page[id % COUNTERS_PER_PAGE] : NULL;
}

/* Opens the fast path for this counter, unless another counter has its place in the fast state. */
static void open_fast_path(struct writer *writer, struct counter *counter,
                           struct cell_record *cell) {
    struct cached_counter *place = counter_place(writer->fast, counter);
    if (!place->cell) place->cell = cell;
    /* Pairs with counter_add_fast, in a signal handler. */
    atomic_signal_fence(memory_order_release);
    if (place->cell != cell || load_relaxed(&place->counter) == counter) return;
    store_relaxed(&place->counter, counter);
    if (session_was_detached_meanwhile()) store_relaxed(&place->counter, NULL);
}

static struct cell_record *add_cell(const struct counter_call *call) {
    struct arena *arena = &call->session->arena;
    struct cell_record ***page = &call->writer->counter_cells[call->id / COUNTERS_PER_PAGE];
    if (!*page && !(*page = arena_take(arena, COUNTERS_PER_PAGE * sizeof **page))) return NULL;
    struct cell_record *cell = writer_add_cell(call->writer, CELL_COUNTER, call->id);
    struct counter_cell *listed = cell ? arena_take(arena, sizeof *listed) : NULL;
    if (!listed) return NULL;
    _Atomic(struct counter_cell *) *newest = &call->session->counter_cells[call->id];
    *listed = (struct counter_cell){cell, load_relaxed(newest)};
    while (!atomic_compare_exchange_weak(newest, &listed->older, listed)) {}
    return (*page)[call->id % COUNTERS_PER_PAGE] = cell;
}

void counter_add_slowly(struct counter *counter, enum counter_value which, uint64_t step) {
    struct counter_call call;
    if (counter->type != COUNTER_U64 || !call_begin(&call, counter)) return;
    struct cell_record *cell =
        call.writer ? counter_cell_of(call.writer, call.id) ?: add_cell(&call) : NULL;
    if (cell) open_fast_path(call.writer, counter, cell);
    if (cell)
        cell_add(&cell->values[which], step);
    else
        add_relaxed(&call.record->shared[which], step);
    call_end(&call);
}
