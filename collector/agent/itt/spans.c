/* ITT's tasks, regions, frames, markers and legacy events. */
#include "../handles.h"
#include "../spans/nesting.h"
#include "../spans/overlapping.h"

INLINE void begin_task(const struct itt_domain *domain, const struct itt_id *id,
                       const struct itt_string *name, const void *function, struct moment start) {
    struct writer *writer = spans_enter();
    if (unlikely(!writer)) return;
    uint32_t span = function ? span_of_function(writer, domain, function)
                             : span_named(writer, SPAN_TASK, domain, name);
    uint64_t id_for_metadata = unlikely(settings.traces) ? id_hash(id) : 0;
    nesting_begin(writer, STACK_TASKS, domain_number(domain), id_for_metadata, span, start);
    writer_end(writer);
}

INLINE void end_nested(enum stack_kind kind, uint64_t group, struct moment end) {
    struct writer *writer = spans_enter();
    if (unlikely(!writer)) return;
    if (!nesting_end(writer, kind, group, end, ENDING_NESTED) && !spans_are_skipped(writer))
        span_count_anomaly(writer, SPAN_UNMATCHED_END);
    writer_end(writer);
}

/* Records a span whose beginning and end are both given at once. */
static void submit(enum span_kind kind, const struct itt_domain *domain,
                   const struct itt_string *name, struct moment start, struct moment end) {
    struct writer *writer = spans_enter();
    if (!writer) return;
    if (!spans_are_skipped(writer)) {
        struct open_span open;
        span_begin(writer, &open, span_named(writer, kind, domain, name), start);
        span_end(writer, &open, end, ENDING_CROSSED);
    }
    writer_end(writer);
}

void itt_task_begin(const struct itt_domain *domain, struct itt_id id, struct itt_id parent UNUSED,
                    struct itt_string *name) {
    begin_task(domain, &id, name, NULL, NOW);
}

void itt_task_begin_fn(const struct itt_domain *domain, struct itt_id id,
                       struct itt_id parent UNUSED, const void *function) {
    begin_task(domain, &id, NULL, function, NOW);
}

void itt_task_begin_ex(const struct itt_domain *domain, struct itt_clock *clock, uint64_t ticks,
                       struct itt_id id, struct itt_id parent UNUSED, struct itt_string *name) {
    begin_task(domain, &id, name, NULL, moment_on(clock, ticks));
}

void itt_task_begin_fn_ex(const struct itt_domain *domain, struct itt_clock *clock, uint64_t ticks,
                          struct itt_id id, struct itt_id parent UNUSED, const void *function) {
    begin_task(domain, &id, NULL, function, moment_on(clock, ticks));
}

void itt_task_end(const struct itt_domain *domain) {
    end_nested(STACK_TASKS, domain_number(domain), NOW);
}

void itt_task_end_ex(const struct itt_domain *domain, struct itt_clock *clock, uint64_t ticks) {
    end_nested(STACK_TASKS, domain_number(domain), moment_on(clock, ticks));
}

void itt_task_begin_overlapped(const struct itt_domain *domain, struct itt_id id,
                               struct itt_id parent UNUSED, struct itt_string *name) {
    overlapping_begin(SPAN_TASK, domain, &id, name, NOW);
}

void itt_task_begin_overlapped_ex(const struct itt_domain *domain, struct itt_clock *clock,
                                  uint64_t ticks, struct itt_id id, struct itt_id parent UNUSED,
                                  struct itt_string *name) {
    overlapping_begin(SPAN_TASK, domain, &id, name, moment_on(clock, ticks));
}

void itt_task_end_overlapped(const struct itt_domain *domain, struct itt_id id) {
    overlapping_end(SPAN_TASK, domain, &id, NOW);
}

void itt_task_end_overlapped_ex(const struct itt_domain *domain, struct itt_clock *clock,
                                uint64_t ticks, struct itt_id id) {
    overlapping_end(SPAN_TASK, domain, &id, moment_on(clock, ticks));
}

void itt_region_begin(const struct itt_domain *domain, struct itt_id id,
                      struct itt_id parent UNUSED, struct itt_string *name) {
    overlapping_begin(SPAN_REGION, domain, &id, name, NOW);
}

void itt_region_end(const struct itt_domain *domain, struct itt_id id) {
    overlapping_end(SPAN_REGION, domain, &id, NOW);
}

void itt_frame_begin_v3(const struct itt_domain *domain, const struct itt_id *id) {
    overlapping_begin(SPAN_FRAME, domain, id, NULL, NOW);
}

void itt_frame_end_v3(const struct itt_domain *domain, const struct itt_id *id) {
    overlapping_end(SPAN_FRAME, domain, id, NOW);
}

void itt_frame_submit_v3(const struct itt_domain *domain, const struct itt_id *id UNUSED,
                         uint64_t start, uint64_t end) {
    submit(SPAN_FRAME, domain, NULL, (struct moment){start, NULL}, (struct moment){end, NULL});
}

/* The handle of a legacy frame is simply a domain with its name. */
void itt_frame_begin(const struct itt_domain *domain) { itt_frame_begin_v3(domain, NULL); }
void itt_frame_end(const struct itt_domain *domain) { itt_frame_end_v3(domain, NULL); }

void itt_marker_ex(const struct itt_domain *domain, struct itt_clock *clock, uint64_t ticks,
                   struct itt_id id UNUSED, struct itt_string *name, int scope UNUSED) {
    struct moment moment = moment_on(clock, ticks);
    if (moment.ticks == NOW.ticks) moment = (struct moment){clock_ns(CLOCK_MONOTONIC), NULL};
    submit(SPAN_MARKER, domain, name, moment, moment);
}

void itt_marker(const struct itt_domain *domain, struct itt_id id, struct itt_string *name,
                int scope) {
    itt_marker_ex(domain, NULL, NOW.ticks, id, name, scope);
}

/* The handle of an event is the number of its name. */
static uint64_t event_key(uint32_t event) { return hash_word(hash_word(0, HANDLE_EVENT), event); }

int itt_event_create(const char *text, int length) {
    struct itt_string *name = string_of_length(text, length ?: -1);
    uint32_t event = string_number(name);
    if (name && !handle_find(event_key(event))) handle_add(event_key(event), &name, sizeof name);
    return (int)event;
}

int itt_event_start(int event) {
    struct itt_string **name = handle_find(event_key((uint32_t)event));
    if (!name) return -1;
    struct writer *writer = spans_enter();
    if (!writer) return 0;
    nesting_begin(writer, STACK_EVENTS, (uint32_t)event, 0,
                  span_named(writer, SPAN_EVENT, NULL, *name), NOW);
    writer_end(writer);
    return 0;
}

int itt_event_end(int event) {
    if (!handle_find(event_key((uint32_t)event))) return -1;
    end_nested(STACK_EVENTS, (uint32_t)event, NOW);
    return 0;
}
