#include "control.h"

#include "heap/heap.h"

enum { MOST_NAMED_THREADS = 4096 };

/* The shim's fast path reads nothing but the thread's own cell, so it cannot see that the
 * process is paused. While the cell is "held", the thread takes the slow path, which can. */
static void hold_fast_path(struct writer *writer, bool held) {
    struct thread_heap *state = writer->heaps[MALLOC_HEAP];
    if (state && state->cell) store_relaxed(&state->cell->values[HEAP_HELD], held);
    struct cell_record *python_cell = writer->fast->python_cell;
    if (python_cell) store_relaxed(&python_cell->values[HEAP_HELD], held);
}

/* Returns the segment flag that says why the thread must skip allocations, or 0. */
static uint32_t reason_to_skip(struct segment_header *header, const struct writer *writer) {
    if (writer && writer->is_ignored) return SEGMENT_SKIPPED_THREAD;
    return load_relaxed(&header->paused) ? SEGMENT_SKIPPED_PAUSE : 0;
}

bool control_skips_slowly(struct session *session, struct writer *writer) {
    struct segment_header *header = session->segment.header;
    uint32_t flag = reason_to_skip(header, writer);
    if (writer && !flag) {
        /* A pause may arrive just now, and this store may overwrite its hold. So look again. */
        hold_fast_path(writer, false);
        store_load_fence(); /* pairs with the one in pause_session */
        flag = reason_to_skip(header, writer);
    }
    if (writer) writer->is_held = flag;
    if (writer && flag) hold_fast_path(writer, true);
    /* Every open baseline of ITT's heap records now lacks an allocation. */
    if (flag && load_relaxed(&session->skipped_since) != ~0u)
        store_relaxed(&session->skipped_since, ~0u);
    if (flag && !(load_relaxed(&header->flags) & flag)) {
        uint64_t never = 0;
        atomic_compare_exchange_strong(&header->first_skip_stamp, &never, clock_stamp());
        atomic_fetch_or(&header->flags, flag);
    }
    return flag;
}

/* Segment.set_paused in ring.py does the same when the daemon pauses a process. */
static void hold_every_fast_path(struct session *session) {
    struct segment *segment = &session->segment;
    for (uint32_t id = 1; id < load_relaxed(&segment->tables[TABLE_CELLS].count); id++) {
        struct cell_record *cell = table_record(segment, TABLE_CELLS, id);
        if (cell->kind == CELL_HEAP) store_relaxed(&cell->values[HEAP_HELD], true);
    }
}

static void pause_session(struct session *session) {
    store_relaxed(&session->segment.header->paused, true);
    store_load_fence(); /* pairs with the one in control_skips_slowly */
    if (settings.sample_bytes) hold_every_fast_path(session);
}

void control_set_paused(bool paused) {
    if (!paused) session_undo_detach();
    struct session *session = session_enter(true);
    if (!session) return;
    if (paused) {
        pause_session(session);
        _Atomic uint64_t *mark = &session->segment.header->was_paused;
        store_relaxed(mark, load_relaxed(mark) % UINT8_MAX + 1);
    } else {
        store_relaxed(&session->segment.header->paused, false);
    }
    session_leave();
}

void control_detach(void) {
    struct session *session = session_enter(true);
    if (!session) return;
    pause_session(session);
    session_detach(session);
    session_leave();
}

void control_allow_undoing_detach(void) { session_add_flags(SEGMENT_MAY_UNDO_DETACH); }

/* Returns the cell that lists the calling thread in reports, or NULL if too many are listed. */
static struct cell_record *thread_cell(struct writer *writer) {
    struct session *session = writer->session;
    if (writer->thread_cell) return writer->thread_cell;
    if (add_relaxed(&session->named_threads, 1) < MOST_NAMED_THREADS)
        return writer->thread_cell = writer_add_cell(writer, CELL_THREAD, (uint32_t)sys(gettid));
    add_relaxed(&session->segment.header->unnamed_threads, 1);
    return NULL;
}

void control_name_thread(const char *name) {
    struct writer *writer = name ? writer_begin(true) : NULL;
    if (!writer) return;
    struct cell_record *cell = thread_cell(writer);
    uint32_t id = cell ? session_name(writer->session, name) : 0;
    /* Pairs with the engine's acquire loads in Reader.read_words: the name is complete. */
    if (id) store_release(&cell->values[THREAD_NAME], id);
    writer_end(writer);
}

void control_ignore_thread(void) {
    struct writer *writer = writer_begin(true);
    if (!writer) return;
    writer->is_ignored = writer->is_held = true;
    hold_fast_path(writer, true);
    struct cell_record *cell = thread_cell(writer);
    if (cell) store_relaxed(&cell->values[THREAD_IGNORED], true);
    writer_end(writer);
}
