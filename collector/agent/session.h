/* A session is the agent's state for one process: its segment, and the indexes of what has been
 * written there. A forked child does not use its parent's session. It starts its own at its
 * first event. */
#pragma once

#include "heap/sample_table.h"
#include "index.h"
#include "mappings/changes.h"
#include "slots.h"
#include "stacks/call_tree.h"
#include "stacks/site_cache.h"

struct counter;

struct session {
    /* A number that differs from that of every ancestor's session, and is never 0. An id that is
     * cached outside the session is stored with it, so that a forked child sees that the id is
     * stale. */
    uint32_t generation;
    int pid;
    struct segment segment;
    struct arena arena;
    _Atomic(struct writer *) writers;
    _Atomic uint32_t writer_count, writers_at_next_sweep;
    _Atomic bool scanning; /* a thread is reading the loader's list, so others need not */
    _Atomic uint32_t named_threads;
    /* A bit for each `record_kind`, set if an allocation was skipped since its baseline. */
    _Atomic unsigned skipped_since;
    _Atomic uint32_t detachments, span_names, histogram_cells;
    struct site_cache site_cache;
    struct call_tree call_tree;
    struct index sites, names, python_lines, spans, described_cells;
    struct slots open_spans;
    struct mappings mappings;
    _Atomic(struct counter_cell *) counter_cells[MAX_COUNTERS];
    struct sample_table samples;
};

/* The place of the pointer to the current session. It lies in memory that the kernel wipes in a
 * forked child, so the child finds NULL there. */
SHARED _Atomic(struct session *) *session_slot;

/* Reads the settings and maps the agent's first memory. Only the first call does anything, and
 * it must come before there is a second thread, or with the loader's lock held. */
void session_prepare(void);

/* The fork handlers. session_prepare registers them, except under `attach`: see shim/fork.c. */
void session_before_fork(void);
void session_in_forked_child(void);

/* Returns the process's session, which it makes if there is none. Returns NULL if that fails, or
 * if the process is detached. */
struct session *session_start(void);

/* Pairs with the release store in session_start. */
INLINE struct session *session_if_started(void) { return load_acquire(session_slot); }

/* A thread calls this after it has opened a fast path. If it returns true, another thread has
 * detached the process and may have closed the fast paths too early to close this one. */
bool session_was_detached_meanwhile(void);

enum { CACHED_COUNTER_BITS = 5 };

/* All that the fast paths of the shim and of counters need, one load away from the thread's own
 * storage. Each writer has one. It lies in memory that fork wipes, which closes both fast paths
 * in the child. */
struct fast_state {
    /* The cell with the thread's tallies of malloc, while it may take the fast path of
     * shim/fast_path.h. NULL closes that path. */
    _Alignas(64) struct cell_record *cell;
    /* How many more bytes the thread may allocate, in any heap, before one is sampled. */
    uint64_t until_sample;
    /* Counts the thread's heap events. Comparing it before and after a call of an allocator
     * shows whether that call made events of its own. */
    uint32_t serial;
    struct writer *writer;
    /* The same as `cell`, for the `python` domain. */
    struct cell_record *python_cell;
    /* The thread's cells of some u64 counters, by a hash of the counter. The first counter to
     * use a place keeps it. */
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
    /* That of the session to which `fast` belongs. */
    uint16_t generation;
    /* How many calls are between session_enter and session_leave, signal handlers' included. */
    volatile uint16_t open_calls;
    uint16_t calls_without_writer;
    /* How many of Python's destructors it is inside that do not guard against deep recursion. */
    uint16_t unguarded_destructors;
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

/* Returns the session, which may be used until session_leave. Returns NULL if collection is off,
 * or if it has not begun and `start` is false; the caller then does not call session_leave. */
INLINE struct session *session_enter(bool start) {
    session_count_call();
    struct session *session = session_if_started();
    if (unlikely(!session) && (!start || !(session = session_start()))) session_leave();
    return session;
}

/* From now on session_enter returns NULL, in forked children too. If the segment has the flag
 * SEGMENT_MAY_UNDO_DETACH, that lasts until session_undo_detach or until the daemon resumes the
 * process. Otherwise it is final. */
void session_detach(struct session *session);
void session_undo_detach(void);

/* Detaches the process and its future children for good, because a seccomp mode is about to forbid
 * reading the clock. Returns false if it was detached already. session_undo_stop is for when the
 * kernel then refuses that mode. */
bool session_stop(void);
void session_undo_stop(void);

/* For `attach` and `detach`. session_suspend detaches the process, even if it has no session. Once
 * no thread is inside a call any more, session_release frees the session, and the daemon takes the
 * process for ended. session_start_anew then reads the settings again and makes another session. It
 * returns false if that fails. */
void session_suspend(void);
void session_release(void);
bool session_start_anew(void);

/* Maps memory for the session to grow into, because a seccomp filter is about to forbid mapping. */
void session_map_ahead(struct session *session);

/* Sets flags in this process's segment, and in those of the children that it forks later. */
void session_add_flags(uint32_t flags);
bool session_has_flag(uint32_t flag);

/* Returns the id of a name in the segment, which is added only once however often it is asked
 * for. It is cut to `limit` bytes. Returns 0 if the table is full. */
uint32_t session_name_up_to(struct session *session, const char *text, size_t limit);

static inline uint32_t session_name(struct session *session, const char *text) {
    return session_name_up_to(session, text, MAX_NAME);
}

/* Remembers which record in the segment stands for an object in private memory, such as a heap
 * or a module. The object outlives a fork and the record does not, so the id is stored with its
 * session's generation. */
struct record_cache {
    _Atomic uint64_t generation_and_id;
};

/* Returns false if the object has no record in this session yet. The load pairs with the
 * exchange in record_remember, so the record is filled in. */
INLINE bool record_recall(struct record_cache *cache, const struct session *session, uint32_t *id) {
    uint64_t cached = load_acquire(&cache->generation_and_id);
    *id = (uint32_t)cached;
    return cached >> 32 == session->generation;
}

/* Stores the id of a new record. If another thread has stored one first, it returns false and
 * sets `id` to that one. */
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
