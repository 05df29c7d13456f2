/* Adds up the durations of spans, by kind, domain and name. A span is anything that a program marks
 * with a beginning and an end: a task, a frame, a region, an event, or a wait for a lock.
 *
 * Each thread adds to records of its own in the segment. So the totals need no event in a lane, and
 * stay exact however far the daemon is behind. */
#pragma once

#include "../itt/names.h"
#include "../writer.h"
#include "moments.h"
#include "stopwatch.h"

/* One occurrence of a span that has begun and not yet ended. */
struct open_span {
    struct moment start;
    uint64_t group; /* what an end must name to match: a domain, an event or a lock */
    union {
        uint64_t id;          /* a hash of the program's id for it, or 0 */
        uint64_t repeated_at; /* for a wait: when it was last announced again, or 0 */
    };
    uint64_t token;     /* identifies it in the timeline, or is 0 */
    uint32_t span;      /* the record of its kind, domain and name */
    bool is_timed;      /* false if it began while collection was paused */
    uint8_t pause_mark; /* changes at each pause, which shows whether one came inside it */
};

enum stack_kind { STACK_TASKS, STACK_EVENTS, STACK_WAITS, STACK_KINDS };

/* A thread's open spans of one kind. It is a ring, so that the outermost can be dropped when it is
 * full. */
struct span_stack {
    struct open_span *entries;
    uint32_t capacity, outermost, depth;
};

enum { SPANS_PER_PAGE = 64 };

/* What one thread needs for spans. It is made at the thread's first one. */
struct thread_spans {
    struct stopwatch stopwatch;
    struct span_stack stacks[STACK_KINDS];
    /* The session's count of __itt_detach calls. If that has changed, the stacks are out of date.
     */
    uint32_t detachments;
    uint32_t handshakes; /* the value of trace_handshakes when its latest traced span began */
    uint64_t tokens;     /* how many it has given out */
    /* The thread's own record for each span, in pages that are made when they are needed. */
    struct span_record **records[MAX_SPAN_RECORDS / SPANS_PER_PAGE];
};

struct writer *spans_enter_slowly(struct session *session, struct writer *writer);

/* Returns the thread's writer, with its `spans` made. The caller must pass it to writer_end. NULL
 * if the call cannot be recorded. */
INLINE struct writer *spans_enter(void) {
    struct session *session = session_enter(true);
    if (unlikely(!session)) return NULL;
    struct writer *writer = writer_enter(session);
    bool is_ready = writer && writer->spans &&
                    writer->spans->detachments == load_relaxed(&session->detachments);
    return likely(is_ready) ? writer : spans_enter_slowly(session, writer);
}

/* These two return the id of a span's record, which is added if it is new. Past the limit on names
 * they return the span `other` of that kind. They return 0 only if /dev/shm is full. */
uint32_t span_named(struct writer *writer, enum span_kind kind, const struct itt_domain *domain,
                    const struct itt_string *name);
uint32_t span_of_function(struct writer *writer, const struct itt_domain *domain,
                          const void *function);

/* Counts a beginning, and fills in `open` apart from its `group` and `id`. */
void span_begin(struct writer *writer, struct open_span *open, uint32_t span, struct moment start);
void span_end(struct writer *writer, const struct open_span *open, struct moment end,
              enum ending ending);

/* Whether collection is paused, or this thread has asked to be ignored. */
bool spans_are_skipped(const struct writer *writer);
void span_count_anomaly(struct writer *writer, enum span_anomaly anomaly);

/* A hash of an ITT id. It is 0 for ITT's null id and for no other. */
INLINE uint64_t id_hash(const struct itt_id *id) {
    if (!id || !(id->words[0] | id->words[1] | id->words[2])) return 0;
    return hash_word(hash_word(hash_word(0, id->words[0]), id->words[1]), id->words[2]) ?: 1;
}
