#include "spans.h"

#include "../stacks/sites.h"
#include "nesting.h"
#include "trace.h"

enum { MOST_NAMES = 2048 };

/* Just over a year. A longer duration can only come from a wrong timestamp, and could make a sum
 * wrap around. */
#define LONGEST_NS (1ULL << 55)

static const uint64_t bounds[SPAN_BUCKETS] = {SPAN_BOUNDS_NS, UINT64_MAX};

struct writer *spans_enter_slowly(struct session *session, struct writer *writer) {
    if (writer && !writer->spans)
        writer->spans = arena_take(&session->arena, sizeof *writer->spans);
    if (writer && writer->spans) {
        /* Begins and ends went unseen while the process was detached. */
        writer->spans->detachments = load_relaxed(&session->detachments);
        nesting_abandon_all(writer);
        return writer;
    }
    table_refuse(&session->segment, TABLE_SPANS);
    if (writer) writer_leave(writer);
    session_leave();
    return NULL;
}

static uint32_t add_span(struct session *session, uint64_t key, enum span_kind kind,
                         uint32_t domain, uint32_t name) {
    struct span_record *record;
    uint32_t id = table_append(&session->segment, TABLE_SPANS, 1, (void **)&record);
    if (!id) return 0;
    add_relaxed(&session->span_names, name != 0);
    record->domain = domain;
    record->name = name;
    /* Pairs with the engine's acquire loads in Reader.read_words: a record with a kind has names.
     */
    store_release(&record->kind, kind);
    return (uint32_t)index_add(&session->spans, &session->arena, key, id);
}

/* The one span that stands for all of a kind whose names came past the limit. */
static uint32_t other_span(struct session *session, enum span_kind kind) {
    table_refuse(&session->segment, TABLE_SPANS);
    uint64_t key = hash_word(0, kind);
    return (uint32_t)index_find(&session->spans, key) ?: add_span(session, key, kind, 0, 0);
}

/* Whether another name may be added. Threads that ask at once may each pass the limit by one. */
static bool admits_name(struct session *session) {
    return load_relaxed(&session->span_names) < MOST_NAMES;
}

static uint32_t domain_name(struct session *session, const struct itt_domain *domain) {
    return session_name(session, domain && domain->name ? domain->name : "");
}

uint32_t span_named(struct writer *writer, enum span_kind kind, const struct itt_domain *domain,
                    const struct itt_string *name) {
    struct session *session = writer->session;
    uint64_t numbers = (uint64_t)domain_number(domain) << 32 | string_number(name);
    uint64_t key = hash_word((uint64_t)kind << 61, numbers);
    uint32_t id = (uint32_t)index_find(&session->spans, key);
    if (likely(id)) return id;
    uint32_t text =
        admits_name(session) ? session_name(session, name && name->text ? name->text : "") : 0;
    if (!text) return other_span(session, kind);
    return add_span(session, key, kind, domain_name(session, domain), text);
}

uint32_t span_of_function(struct writer *writer, const struct itt_domain *domain,
                          const void *function) {
    struct session *session = writer->session;
    struct rule *rule = function ? rule_of_function(&writer->modules, function) : NULL;
    if (!rule) return span_named(writer, SPAN_TASK, domain, NULL);
    uint64_t key = hash_word(rule->identity, domain_number(domain));
    uint32_t id = (uint32_t)index_find(&session->spans, key);
    if (likely(id)) return id;
    uint32_t location = admits_name(session) ? location_of(session, rule) : 0;
    if (!location) return other_span(session, SPAN_TASK);
    return add_span(session, key, SPAN_FUNCTION, domain_name(session, domain), location);
}

/* Gives the thread a record of its own for a span. The last quarter of the table is not used for
 * these, so that new names still find room. */
COLD static struct span_record *add_own_record(struct writer *writer, uint32_t span) {
    struct session *session = writer->session;
    struct table *table = &session->segment.tables[TABLE_SPANS];
    if (load_relaxed(&table->count) >= table->capacity - table->capacity / 4) return NULL;
    struct span_record ***page = &writer->spans->records[span / SPANS_PER_PAGE], *record;
    if (!*page && !(*page = arena_take(&session->arena, SPANS_PER_PAGE * sizeof **page)))
        return NULL;
    if (!table_append(&session->segment, TABLE_SPANS, 1, (void **)&record)) return NULL;
    record->owner = span;
    return (*page)[span % SPANS_PER_PAGE] = record;
}

/* Where a thread adds to a span's figures: its own record, or else the one that all threads
 * share. */
struct tally {
    _Atomic uint64_t *values;
    bool is_shared;
};

INLINE struct tally tally_of(struct writer *writer, uint32_t span) {
    struct span_record **page = writer->spans->records[span / SPANS_PER_PAGE];
    struct span_record *record = likely(page) ? page[span % SPANS_PER_PAGE] : NULL;
    if (likely(record) || (record = add_own_record(writer, span)))
        return (struct tally){record->values, false};
    record = table_record(&writer->session->segment, TABLE_SPANS, span);
    return (struct tally){record->values, true};
}

INLINE void add(struct tally tally, unsigned which, uint64_t step) {
    if (unlikely(tally.is_shared))
        add_relaxed(&tally.values[which], step);
    else
        cell_add(&tally.values[which], step);
}

bool spans_are_skipped(const struct writer *writer) {
    return writer->is_ignored || load_relaxed(&writer->session->segment.header->paused);
}

INLINE uint8_t pause_mark(const struct writer *writer) {
    return (uint8_t)load_relaxed(&writer->session->segment.header->was_paused);
}

void span_count_anomaly(struct writer *writer, enum span_anomaly anomaly) {
    add_relaxed(&writer->session->segment.header->span_anomalies[anomaly], 1);
}

/* Replaces NOW by the present time. */
INLINE struct moment settled(struct writer *writer, struct moment moment) {
    return likely(moment.ticks == NOW.ticks)
               ? (struct moment){stopwatch_read(&writer->spans->stopwatch), NULL}
               : moment;
}

void span_begin(struct writer *writer, struct open_span *open, uint32_t span, struct moment start) {
    open->span = span;
    open->is_timed = span && !spans_are_skipped(writer);
    open->pause_mark = pause_mark(writer);
    open->token = 0;
    if (unlikely(!open->is_timed)) return;
    add(tally_of(writer, span), SPAN_BEGUN, 1);
    open->start = settled(writer, start);
    if (unlikely(settings.traces)) open->token = trace_begin(writer, span, moment_ns(open->start));
}

INLINE unsigned bucket_of(uint64_t ns) {
    unsigned bucket = 0;
    while (ns > bounds[bucket]) bucket++;
    return bucket;
}

void span_end(struct writer *writer, const struct open_span *open, struct moment end,
              enum ending ending) {
    bool saw_pause = open->is_timed ? open->pause_mark != pause_mark(writer)
                                    : open->span && !spans_are_skipped(writer);
    if (unlikely(saw_pause) && ending != ENDING_UNFINISHED)
        span_count_anomaly(writer, SPAN_PAUSED_INSIDE);
    if (unlikely(!open->is_timed)) return;
    uint64_t ns = ns_between(open->start, settled(writer, end));
    /* The stopwatch may be slightly behind a start time that the program took itself. */
    if (unlikely(ns > LONGEST_NS) && end.ticks == NOW.ticks && -ns < STOPWATCH_ERROR_NS) ns = 0;
    if (unlikely(ns > LONGEST_NS)) {
        ns = 0;
        if (ending <= ENDING_CROSSED) {
            span_count_anomaly(writer, SPAN_IMPOSSIBLE_TIME);
            ending = ENDING_UNTIMED;
        }
    }
    struct tally tally = tally_of(writer, open->span);
    if (likely(ending <= ENDING_CROSSED)) {
        add(tally, SPAN_NS, ns);
        add(tally, SPAN_FIRST_BUCKET + bucket_of(ns), 1);
        raise_to(&tally.values[SPAN_LONGEST_NS], ns);
    } else {
        add(tally, ending == ENDING_UNFINISHED ? SPAN_UNFINISHED : SPAN_UNTIMED, 1);
    }
    if (unlikely(open->token)) trace_end(writer, open->token, ns, ending);
}
