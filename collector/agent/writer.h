/* A writer is a lane with the private state of the one thread that writes to it. When that thread
 * has ended, a new one takes the writer over. */
#pragma once

#include "segment/lane.h"
#include "session.h"
#include "stacks/unwind.h"

enum { COUNTERS_PER_PAGE = 64 };

struct writer {
    /* A signal handler that finds its thread's writer busy takes one of its own: `nested`. */
    volatile bool busy;
    /* `is_held`: it skipped its last allocation, or is ignored. */
    bool is_ignored, is_held;
    bool is_in_trace;           /* its thread has been introduced there */
    uint32_t internal_accesses; /* how deep it is in the allocator's own */
    uint32_t task;              /* the span of its innermost one, or 0 */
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
    _Atomic int owner;
    struct writer *older;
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

/* The calling thread's writer, until writer_leave; NULL if it cannot have one. */
INLINE struct writer *writer_enter(struct session *session) {
    struct writer *writer = writer_if_claimed(session);
    return likely(writer && !writer->busy) ? writer_occupy(writer) : writer_enter_slowly(session);
}

INLINE void writer_leave(struct writer *writer) {
    /* Pairs with the same read: a handler that finds the writer free finds it consistent. */
    atomic_signal_fence(memory_order_seq_cst);
    writer->busy = false;
}

/* Enters the session and then the writer, for work that is simply skipped without them. */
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

/* From any thread: all leave their tasks, and the fast path unless they are inside the next
 * allocator. */
void writers_detach(struct session *session);

/* A cell of this writer's own, or NULL if the table is full. */
struct cell_record *writer_add_cell(struct writer *writer, enum cell_kind kind, uint32_t owner);

/* The id of the one cell with this key, which any thread may write; 0 if the table is full. */
uint32_t shared_cell(struct session *session, uint64_t key, enum cell_kind kind, uint32_t owner);

/* Only one thread adds to a cell, so x86-64 needs no lock prefix. It does need one instruction,
 * which a signal cannot split. */
INLINE void cell_add(_Atomic uint64_t *value, uint64_t step) {
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
    __asm__ volatile("addq %1, %0" : "+m"(*(uint64_t *)value) : "er"(step) : "cc");
#else
    add_relaxed(value, step);
#endif
}
