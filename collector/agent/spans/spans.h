/* Adds up the durations of tasks, frames, regions, events and waits, by kind, domain and name.
 *
 * Each thread adds to a record of its own, so the totals need no event and no daemon. */
#pragma once

#include "../itt/names.h"
#include "../writer.h"
#include "moments.h"
#include "stopwatch.h"

/* One instance, from its beginning to its end. */
struct open_span {
    struct moment start;
    uint64_t group; /* what an end must name to match it */
    union {
        uint64_t id;          /* a hash of the program's id for it, or 0 */
        uint64_t repeated_at; /* of a wait: when it was last announced again, or 0 */
    };
    uint64_t token; /* in the trace, or 0 */
    uint32_t span;
    bool is_timed; /* not if it began in a pause */
    uint8_t pause_mark;
};

enum stack_kind { STACK_TASKS, STACK_EVENTS, STACK_WAITS, STACK_KINDS };

/* A ring, so that the outermost can be given up. */
struct span_stack {
    struct open_span *entries;
    uint32_t capacity, outermost, depth;
};

enum { SPANS_PER_PAGE = 64 };

struct thread_spans {
    struct stopwatch stopwatch;
    struct span_stack stacks[STACK_KINDS];
    uint32_t detachments; /* the session's, when the stacks were last right */
    uint32_t handshakes;  /* how many there had been at its latest traced beginning */
    uint64_t tokens;
    struct span_record **records[MAX_SPAN_RECORDS / SPANS_PER_PAGE];
};

struct writer *spans_enter_slowly(struct session *session, struct writer *writer);

/* A writer that has `spans`, until writer_end. NULL if the call cannot be recorded. */
INLINE struct writer *spans_enter(void) {
    struct session *session = session_enter(true);
    if (unlikely(!session)) return NULL;
    struct writer *writer = writer_enter(session);
    bool is_ready = writer && writer->spans &&
                    writer->spans->detachments == load_relaxed(&session->detachments);
    return likely(is_ready) ? writer : spans_enter_slowly(session, writer);
}

/* These two give 0 only if /dev/shm is full. Past the limit of names, they give the kind's `other`.
 */
uint32_t span_named(struct writer *writer, enum span_kind kind, const struct itt_domain *domain,
                    const struct itt_string *name);
uint32_t span_of_function(struct writer *writer, const struct itt_domain *domain,
                          const void *function);

/* Fills in all but `group` and `id`. */
void span_begin(struct writer *writer, struct open_span *open, uint32_t span, struct moment start);
void span_end(struct writer *writer, const struct open_span *open, struct moment end,
              enum ending ending);

bool spans_are_skipped(const struct writer *writer);
void span_count_anomaly(struct writer *writer, enum span_anomaly anomaly);

/* 0 for ITT's null id. */
INLINE uint64_t id_hash(const struct itt_id *id) {
    if (!id || !(id->words[0] | id->words[1] | id->words[2])) return 0;
    return hash_word(hash_word(hash_word(0, id->words[0]), id->words[1]), id->words[2]) ?: 1;
}
