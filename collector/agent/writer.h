/* A writer holds what one thread needs to record events: its lane, its cells, and its caches. No
 * other thread uses it, so it needs no lock. When the thread has ended, a new thread takes the
 * writer over. */
#pragma once

#include "segment/lane.h"
#include "session.h"
#include "stacks/unwind.h"

enum { COUNTERS_PER_PAGE = 64 };

struct writer {
    /* Set while the thread is using the writer. A signal handler that interrupts it must not
     * touch the half-written state, and uses the writer in `nested` instead. */
    volatile bool busy;
    /* `is_ignored` is set by __itt_thread_ignore. `is_held` means that the thread must check
     * whether to skip its next allocation, as it did its last. */
    bool is_ignored, is_held;
    bool is_in_trace;           /* the timeline has been told its thread's id and name */
    uint32_t internal_accesses; /* how many __itt_heap_internal_access_begin are open */
    uint32_t task;              /* the span of the thread's innermost task, or 0 */
    struct thread_spans *spans;
    struct cell_record *thread_cell;
    struct writer *nested;
    struct session *session;
    struct fast_state *fast;
    uint64_t random;
    struct known_stacks *known_stacks;
    uint32_t walks; /* before it had those */
    struct lane lane;
    struct thread_heap *heaps[MAX_HEAPS];
    struct cell_record **counter_cells[MAX_COUNTERS / COUNTERS_PER_PAGE];
    struct module_reporter modules;
    _Atomic bool is_moving; /* its thread is inside realloc; see exit/hold.h */
                            /* Its thread's id, or one of the special values in writer.c. */
    _Atomic int owner;
    struct writer *older;
    struct python_scratch *python; /* made when the thread first runs Python */
    struct walker walker;
    struct call_path path; /* room for sites.c to work in, which would not fit on a small stack */
};

struct writer *writer_enter_slowly(struct session *session);

INLINE struct writer *writer_if_claimed(const struct session *session) {
    return likely(this_thread.generation == (uint16_t)session->generation)
               ? this_thread.fast->writer
               : NULL;
}

INLINE struct writer *writer_occupy(struct writer *writer) {
    writer->busy = true;
    /* Pairs with a signal handler's read of `busy` in writer_enter. */
    atomic_signal_fence(memory_order_seq_cst);
    return writer;
}

/* Returns the calling thread's writer, which is busy until writer_leave. Returns NULL if the
 * thread cannot have one. */
INLINE struct writer *writer_enter(struct session *session) {
    struct writer *writer = writer_if_claimed(session);
    return likely(writer && !writer->busy) ? writer_occupy(writer) : writer_enter_slowly(session);
}

INLINE void writer_leave(struct writer *writer) {
    /* Pairs with the same read: a handler that finds the writer free finds it consistent. */
    atomic_signal_fence(memory_order_seq_cst);
    writer->busy = false;
}

/* Enters the session and then the writer, for work that is simply skipped without them. Unless
 * it returns NULL, call writer_end. */
static inline struct writer *writer_begin(bool start_session) {
    struct session *session = session_enter(start_session);
    struct writer *writer = session ? writer_enter(session) : NULL;
    if (session && !writer) session_leave();
    return writer;
}

static inline void writer_end(struct writer *writer) {
    writer_leave(writer);
    session_leave();
}

/* For a detachment: closes every thread's fast paths, and takes every thread out of its task.
 * Any thread may call it. */
void writers_detach(struct session *session);

/* Returns a new cell that only this writer will write to, or NULL if the table is full. */
struct cell_record *writer_add_cell(struct writer *writer, enum cell_kind kind, uint32_t owner);

/* Returns the id of the one cell with this key, which any thread may write to. It is made if it
 * is new. Returns 0 if the table is full. */
uint32_t shared_cell(struct session *session, uint64_t key, enum cell_kind kind, uint32_t owner);

/* Adds to a value in the calling thread's own cell. No other thread adds to it, so x86-64 needs
 * no lock prefix. It must still be one instruction, so that a signal handler's addition is not
 * lost. */
INLINE void cell_add(_Atomic uint64_t *value, uint64_t step) {
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
    __asm__ volatile("addq %1, %0" : "+m"(*(uint64_t *)value) : "er"(step) : "cc");
#else
    add_relaxed(value, step);
#endif
}
