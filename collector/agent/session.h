/* A session is everything that belongs to one process image: its segment, and what has been
 * written there. A forked child starts a new one when it first has something to say. */
#pragma once

#include "heap/sample_table.h"
#include "index.h"
#include "slots.h"
#include "stacks/call_tree.h"
#include "stacks/site_cache.h"

struct counter;

struct session {
    /* Differs from that of every ancestor, so what was cached for a parent is seen to be stale.
     * Never 0. */
    uint32_t generation;
    int pid;
    struct segment segment;
    struct arena arena;
    _Atomic(struct writer *) writers;
    _Atomic uint32_t writer_count, writers_at_next_sweep;
    _Atomic bool scanning; /* the loader's list; whoever finds it set moves on */
    _Atomic uint32_t named_threads;
    _Atomic unsigned skipped_since; /* a mask of the records' baselines */
    _Atomic uint32_t detachments, span_names, histogram_cells;
    struct site_cache site_cache;
    struct call_tree call_tree;
    struct index sites, names, spans, described_cells;
    struct slots open_spans;
    _Atomic(struct counter_cell *) counter_cells[MAX_COUNTERS];
    struct sample_table samples;
};

/* Points into memory that the kernel wipes in a forked child, however it was forked. */
SHARED _Atomic(struct session *) *session_slot;

/* Called once, before there is a second thread or with the loader's lock held. */
void session_prepare(void);

struct session *session_start(void);

/* Pairs with the release store in session_start. */
INLINE struct session *session_if_started(void) { return load_acquire(session_slot); }

/* A thread calls this after it has opened a fast path. If it returns true, another thread has
 * detached the process and may have closed the fast paths too early to close this one. */
bool session_was_detached_meanwhile(void);

enum { CACHED_COUNTER_BITS = 5 };

/* What a thread reaches in one step. Each writer has one, in memory that fork wipes. */
struct fast_state {
    /* Its tallies of malloc, while the shim may take the way of shim/fast_path.h. Otherwise NULL.
     */
    _Alignas(64) struct cell_record *cell;
    uint64_t until_sample; /* bytes that pass, in any heap, before the one that is sampled */
    /* Counts the thread's heap events, to tell which happened inside a call. */
    uint32_t serial;
    struct writer *writer;
    /* Its cells of some u64 counters. The first counter to come keeps the place. */
    struct cached_counter {
        _Atomic(struct counter *) counter;
        struct cell_record *cell;
    } counters[1 << CACHED_COUNTER_BITS];
};

/* The fast state of every thread that has no writer. Never written. */
SHARED struct fast_state no_fast_state;
/* Returns an unused fast state, or NULL if there is no memory for one. */
struct fast_state *session_take_fast_state(void);

/* All the agent's thread-local storage. Dynamic TLS can call malloc, and a library that is loaded
 * late gets very little static TLS. */
struct thread_state {
    struct fast_state *fast;
    uint16_t generation;
    /* How many calls are between session_enter and session_leave, signal handlers' included. */
    volatile uint16_t open_calls;
    uint32_t calls_without_writer;
};

extern _Thread_local struct thread_state this_thread __attribute__((tls_model("initial-exec")));

INLINE void session_leave(void) {
    /* Pairs with in_forked_child, called from a signal handler: the call's writes are over. */
    atomic_signal_fence(memory_order_seq_cst);
    this_thread.open_calls--;
}

INLINE void session_count_call(void) {
    this_thread.open_calls++;
    /* Pairs with in_forked_child, likewise: it sees the call before the call sees the session. */
    atomic_signal_fence(memory_order_seq_cst);
}

/* A session may be used only from here to session_leave. NULL, with nothing to leave, if collection
 * is off, or has not begun and may not `start`. */
INLINE struct session *session_enter(bool start) {
    session_count_call();
    struct session *session = session_if_started();
    if (unlikely(!session) && (!start || !(session = session_start()))) session_leave();
    return session;
}

/* Until session_undo_detach, or the daemon's resume, session_enter gives NULL. Both need
 * SEGMENT_MAY_UNDO_DETACH. A forked child is detached too. */
void session_detach(struct session *session);
void session_undo_detach(void);

/* Detaches the process and its future children for good, because a seccomp mode is about to forbid
 * reading the clock. Returns false if it was detached already. session_undo_stop is for when the
 * kernel then refuses that mode. */
bool session_stop(void);
void session_undo_stop(void);

/* Maps memory for the session to grow into, because a seccomp filter is about to forbid mapping. */
void session_map_ahead(struct session *session);

/* For this process's segment, and those of its children to come. */
void session_add_flags(uint32_t flags);

/* For a text that may come again and again. 0 if the table is full. */
uint32_t session_name(struct session *session, const char *text);

/* Handles outlive a fork, but their records do not: a record's id is cached with its generation. */
struct record_cache {
    _Atomic uint64_t generation_and_id;
};

/* Pairs with the exchange in record_remember: the record is filled in. */
INLINE bool record_recall(struct record_cache *cache, const struct session *session, uint32_t *id) {
    uint64_t cached = load_acquire(&cache->generation_and_id);
    *id = (uint32_t)cached;
    return cached >> 32 == session->generation;
}

/* False if another thread was first; `id` then becomes that thread's. */
static inline bool record_remember(struct record_cache *cache, const struct session *session,
                                   uint32_t *id) {
    uint64_t cached = load_acquire(&cache->generation_and_id);
    uint64_t fresh = (uint64_t)session->generation << 32 | *id;
    if (cached >> 32 != session->generation &&
        atomic_compare_exchange_strong(&cache->generation_and_id, &cached, fresh))
        return true;
    *id = (uint32_t)cached;
    return false;
}
