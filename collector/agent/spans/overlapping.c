#include "overlapping.h"

_Static_assert(MAX_LANES <= 1 << SLOT_TAG_BITS, "a key's tag is its lane");

static struct slots_use open_spans(struct writer *writer) {
    struct session *session = writer->session;
    return (struct slots_use){&session->open_spans, &session->arena, sizeof(struct open_span)};
}

/* The key of an open span. Its tag says which thread began it. The count of __itt_detach calls is
 * part of it, so that an end after one does not find a beginning from before. */
static uint64_t key_of(struct writer *writer, enum span_kind kind, const struct itt_domain *domain,
                       uint64_t id) {
    uint64_t scope = hash_word(hash_word(0, kind),
                               (uint64_t)writer->spans->detachments << 32 | domain_number(domain));
    return slot_key(hash_word(scope, id), writer->lane.id);
}

/* The key for a task whose id another thread has open too, as when every worker uses the id 1. It
 * differs for each thread, so there is room for any number, but only that thread can end it. */
static uint64_t private_key(struct writer *writer, uint64_t key) {
    return slot_key(hash_word(0, key), writer->lane.id);
}

/* Chooses the key for a new task. If this thread already has that id open, the earlier task has
 * missed its end, and is counted as unfinished. */
static uint64_t key_for_new_task(struct writer *writer, uint64_t key) {
    struct open_span earlier;
    if (slots_take(open_spans(writer), key, SAME_TAG, &earlier) ||
        slots_take(open_spans(writer), private_key(writer, key), SAME_TAG, &earlier))
        span_end(writer, &earlier, NOW, ENDING_UNFINISHED);
    return slots_peek(open_spans(writer), key, &earlier) ? private_key(writer, key) : key;
}

/* Where a domain keeps the id of its latest frame, for an end that names none. */
static _Atomic uint64_t *latest_frame(struct writer *writer, const struct itt_domain *domain) {
    struct session *session = writer->session;
    uint64_t key = hash_word(hash_word(0, SPAN_FRAME), domain_number(domain));
    return index_intern(&session->spans, &session->arena, key, sizeof(uint64_t));
}

void overlapping_begin(enum span_kind kind, const struct itt_domain *domain,
                       const struct itt_id *id, const struct itt_string *name,
                       struct moment start) {
    struct writer *writer = spans_enter();
    if (!writer) return;
    struct open_span open = {.id = id_hash(id)}, earlier;
    uint64_t key = key_of(writer, kind, domain, open.id);
    /* Intel's manual has two rules for a beginning while the span is open. A frame without an id
     * ends where the next one begins. With an id, the second beginning is ignored. */
    if (kind == SPAN_FRAME && !open.id) {
        if (slots_take(open_spans(writer), key, ANY_TAG, &earlier))
            span_end(writer, &earlier, start, ENDING_CROSSED);
    } else if (kind != SPAN_TASK && slots_peek(open_spans(writer), key, &earlier)) {
        if (!spans_are_skipped(writer)) span_count_anomaly(writer, SPAN_REPEATED_BEGIN);
        return writer_end(writer);
    }
    if (kind == SPAN_TASK) key = key_for_new_task(writer, key);
    _Atomic uint64_t *latest = kind == SPAN_FRAME && open.id ? latest_frame(writer, domain) : NULL;
    if (latest) store_relaxed(latest, open.id);
    span_begin(writer, &open, span_named(writer, kind, domain, name), start);
    if (!slots_put(open_spans(writer), key, &open)) span_end(writer, &open, NOW, ENDING_UNFINISHED);
    writer_end(writer);
}

/* Removes an open span from the table. One that this thread began is preferred. */
static bool take(struct writer *writer, uint64_t key, struct open_span *open) {
    return slots_take(open_spans(writer), key, SAME_TAG, open) ||
           slots_take(open_spans(writer), private_key(writer, key), SAME_TAG, open) ||
           slots_take(open_spans(writer), key, ANY_TAG, open);
}

void overlapping_end(enum span_kind kind, const struct itt_domain *domain, const struct itt_id *id,
                     struct moment end) {
    struct writer *writer = spans_enter();
    if (!writer) return;
    struct open_span open;
    bool found = take(writer, key_of(writer, kind, domain, id_hash(id)), &open);
    _Atomic uint64_t *latest =
        !found && !id && kind == SPAN_FRAME ? latest_frame(writer, domain) : NULL;
    if (found ||
        (latest && take(writer, key_of(writer, kind, domain, load_relaxed(latest)), &open)))
        span_end(writer, &open, end, ENDING_CROSSED);
    else if (!spans_are_skipped(writer))
        span_count_anomaly(writer, SPAN_UNMATCHED_END);
    writer_end(writer);
}

uint64_t overlapping_token(struct writer *writer, const struct itt_domain *domain, uint64_t id) {
    static const enum span_kind kinds[] = {SPAN_TASK, SPAN_REGION, SPAN_FRAME};
    struct open_span open;
    for (size_t i = 0; i < LENGTH(kinds); i++) {
        uint64_t key = key_of(writer, kinds[i], domain, id);
        if (slots_peek(open_spans(writer), private_key(writer, key), &open) ||
            slots_peek(open_spans(writer), key, &open))
            return open.token;
    }
    return 0;
}
