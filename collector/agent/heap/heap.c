#include "heap.h"

#include <string.h>

#include "../control.h"
#include "../exit/hold.h"
#include "../handles.h"
#include "../modules/loader.h"
#include "../stacks/sites.h"
#include "samples.h"

struct heap malloc_heap = {.name = "malloc"};
struct heap python_heap = {.name = "python"};
static struct heap other_heap = {.name = "other"};

COLD static uint32_t add_record(struct session *session, struct heap *heap) {
    struct heap_record *record = table_record(&session->segment, TABLE_HEAPS, MALLOC_HEAP);
    uint32_t id = heap == &malloc_heap
                      ? MALLOC_HEAP
                      : table_append(&session->segment, TABLE_HEAPS, 1, (void **)&record);
    if (id) record->name = segment_add_name(&session->segment, heap->name, MAX_NAME);
    record_remember(&heap->record, session, &id);
    return id;
}

/* The place of the cell through which the thread takes this heap's fast path, if it has one. */
static struct cell_record **fast_cell_of(struct writer *writer, uint32_t heap) {
    uint32_t python;
    if (heap == MALLOC_HEAP) return &writer->fast->cell;
    return record_recall(&python_heap.record, writer->session, &python) && python && heap == python
               ? &writer->fast->python_cell
               : NULL;
}

static void open_fast_path(struct writer *writer, uint32_t heap, struct cell_record *cell) {
    struct cell_record **place = cell && settings.sample_bytes ? fast_cell_of(writer, heap) : NULL;
    if (!place) return;
    sample_table_include_null();
    /* The process may be paused already. The thread's first allocation will find out. */
    store_relaxed(&cell->values[HEAP_HELD], true);
    *place = cell;
    if (session_was_detached_meanwhile()) *place = NULL;
}

/* For a program that annotates calls in the heap "malloc" itself. The shim's calls inside an
 * annotation must take the slow path, and an annotation may never end. So the thread leaves the
 * fast path for good. */
static void close_fast_path(const struct heap_call *call) {
    if (call->heap == MALLOC_HEAP && call->writer) call->writer->fast->cell = NULL;
}

COLD static struct thread_heap *add_state(struct writer *writer, uint32_t heap) {
    struct thread_heap *state = arena_take(&writer->session->arena, sizeof *state);
    if (state) state->cell = writer_add_cell(writer, CELL_HEAP, heap);
    if (state) open_fast_path(writer, heap, state->cell);
    return writer->heaps[heap] = state;
}

void heap_forget_calls(struct writer *writer) {
    for (uint32_t heap = 0; heap < MAX_HEAPS; heap++) {
        struct thread_heap *state = writer->heaps[heap];
        if (!state) continue;
        *state = (struct thread_heap){.cell = state->cell};
        open_fast_path(writer, heap, state->cell);
    }
}

/* Fills in `call`. Returns false if collection is off, and then there is nothing to leave. */
INLINE bool call_enter(struct heap_call *call, struct heap *heap) {
    struct session *session = session_enter(true);
    if (unlikely(!session)) return false;
    uint32_t id;
    if (unlikely(!record_recall(&heap->record, session, &id))) id = add_record(session, heap);
    struct writer *writer = writer_enter(session);
    struct thread_heap *state = likely(writer) ? writer->heaps[id] ?: add_state(writer, id) : NULL;
    if (likely(state)) {
        loader_poll(&writer->modules);
    } else if (writer) {
        writer_leave(writer);
        writer = NULL;
    }
    *call = (struct heap_call){session, writer, state, id};
    return true;
}

INLINE void call_leave(const struct heap_call *call) {
    if (likely(call->writer)) writer_leave(call->writer);
    session_leave();
}

INLINE void tally(const struct heap_call *call, enum heap_value which, uint64_t step) {
    if (likely(call->state && call->state->cell)) {
        cell_add(&call->state->cell->values[which], step);
    } else {
        struct heap_record *record = table_record(&call->session->segment, TABLE_HEAPS, call->heap);
        add_relaxed(&record->shared[which], step);
    }
}

INLINE void publish(const struct heap_call *call, enum event_kind kind, const void *block,
                    size_t size, const struct caller *caller) {
    if (settings.sample_bytes) return samples_follow(*call, kind, block, size, caller);
    if (unlikely(!call->writer)) return count_loss(&call->session->segment.header->laneless_loss);
    struct event event = {
        .kind = kind,
        .heap = (uint8_t)call->heap,
        .address = (uintptr_t)block,
        .value = size,
        .site = caller ? site_of(call->writer, call->heap, caller) : 0,
    };
    lane_publish(&call->writer->lane, event);
}

/* Whether the event was for this block, and came after the mark. The counts may wrap. */
INLINE bool happened_since(const struct last_event *event, uint32_t mark, const void *block) {
    return event->serial - mark - 1 < this_thread.fast->serial - mark && event->block == block;
}

INLINE void allocate(const struct heap_call *call, uint32_t mark, const void *block, size_t size,
                     const struct caller *caller) {
    struct thread_heap *state = call->state;
    /* A pause holds the thread's cell, even if it was over before this allocation. control_skips
     * must then look, and hold the fast paths again if the pause goes on. */
    if (call->writer && state->cell && unlikely(load_relaxed(&state->cell->values[HEAP_HELD]))) {
        store_relaxed(&state->cell->values[HEAP_HELD], false);
        call->writer->is_held = true;
    }
    if (control_skips(call->session, call->writer)) {
        if (state) state->being_freed = NULL;
        return;
    }
    if (state && unlikely(happened_since(&state->allocated, mark, block)) &&
        !happened_since(&state->freed, state->allocated.serial, block)) {
        if (size == state->allocated_size) return;
        tally(call, HEAP_BYTES, size - state->allocated_size);
        publish(call, EVENT_RESIZE, block, size, NULL);
    } else {
        tally(call, HEAP_ALLOCATIONS, 1);
        tally(call, HEAP_BYTES, size);
        publish(call, EVENT_ALLOCATE, block, size, caller);
    }
    if (unlikely(!state)) return;
    state->allocated = (struct last_event){block, ++this_thread.fast->serial};
    state->allocated_size = size;
    state->being_freed = NULL;
}

INLINE void release(const struct heap_call *call, enum event_kind kind, const void *block,
                    const struct caller *caller) {
    /* This looks like a free nested in another free of the same block, so it is not tallied. But
     * an exception may have cut the outer one short, so the event is still sent. */
    if (call->state && unlikely(call->state->being_freed == block) && kind == EVENT_FREE)
        kind = EVENT_FREE_AGAIN;
    else
        tally(call, HEAP_FREES, 1);
    publish(call, kind, block, 0, caller);
    if (likely(call->state))
        call->state->freed = (struct last_event){block, ++this_thread.fast->serial};
}

static void fail(const struct heap_call *call, uint32_t mark) {
    if (control_skips(call->session, call->writer)) return;
    if (call->state && happened_since(&call->state->failed, mark, NULL)) return;
    tally(call, HEAP_FAILURES, 1);
    if (call->state) call->state->failed.serial = ++this_thread.fast->serial;
}

void heap_allocated(struct heap *heap, uint32_t mark, const void *block, size_t size,
                    const struct caller *caller) {
    struct heap_call call;
    if (!call_enter(&call, heap)) return;
    if (likely(block))
        allocate(&call, mark, block, size, caller);
    else if (size)
        fail(&call, mark);
    call_leave(&call);
}

INLINE void free_plainly(struct heap *heap, const void *block) {
    struct heap_call call;
    if (!call_enter(&call, heap)) return;
    release(&call, EVENT_FREE, block, NULL);
    call_leave(&call);
}

void heap_freeing_malloc_block(const void *block) { free_plainly(&malloc_heap, block); }

void heap_freeing_python_object(const void *block) { free_plainly(&python_heap, block); }

void heap_freeing_one_of(const void *const *addresses, size_t count) {
    struct heap_call call;
    if (!call_enter(&call, &malloc_heap)) return;
    tally(&call, HEAP_FREES, 1);
    for (size_t i = 0; i < count; i++) publish(&call, EVENT_FREE_AGAIN, addresses[i], 0, NULL);
    call_leave(&call);
}

void heap_free_begin(struct heap *heap, const void *block, const struct caller *caller) {
    struct heap_call call;
    if (!block || !call_enter(&call, heap)) return;
    release(&call, EVENT_FREE, block, caller);
    if (call.state) call.state->being_freed = block;
    /* The shim passes no caller. It closes the fast path itself, for just this call. */
    if (caller) close_fast_path(&call);
    call_leave(&call);
}

void heap_free_end(struct heap *heap) {
    struct heap_call call;
    if (!session_if_started() || !call_enter(&call, heap)) return;
    if (call.state) call.state->being_freed = NULL;
    call_leave(&call);
}

void heap_move_begin(struct heap *heap, const void *block) {
    struct heap_call call;
    if (!block || !call_enter(&call, heap)) return;
    if (settings.scanner_pid && heap == &malloc_heap && call.writer) hold_before_move(call.writer);
    publish(&call, EVENT_MOVE_BEGIN, block, 0, NULL);
    call_leave(&call);
}

void heap_move_end(struct heap *heap, uint32_t mark, const void *old_block, const void *new_block,
                   size_t size, const struct caller *caller) {
    struct heap_call call;
    if (!call_enter(&call, heap)) return;
    /* Whether the old block's free is still to be recorded. A nested call has done that if it
     * freed the block, or reallocated it, even in place. */
    bool pending =
        old_block && !(call.state && happened_since(&call.state->freed, mark, old_block));
    if (!new_block && size) {
        fail(&call, mark);
        if (pending) publish(&call, EVENT_MOVE_FAILED, old_block, 0, NULL);
    } else {
        /* `release` is not used, since a nested call may already have allocated a new block at
         * this address. */
        if (pending) {
            tally(&call, HEAP_FREES, 1);
            publish(&call, EVENT_MOVE_DONE, old_block, 0, heap == &malloc_heap ? NULL : caller);
        }
        if (new_block) allocate(&call, mark, new_block, size, caller);
        /* The free must not count as later than the new block, which may have the same address. */
        if (pending && call.state)
            call.state->freed = (struct last_event){
                old_block, new_block ? call.state->allocated.serial : ++this_thread.fast->serial};
    }
    if (call.writer && heap == &malloc_heap) hold_after_move(call.writer);
    call_leave(&call);
}

void heap_push_mark(struct heap *heap) {
    struct heap_call call;
    if (!call_enter(&call, heap)) return;
    if (call.state) call.state->marks[call.state->open_calls++ % REMEMBERED_MARKS] = heap_mark();
    close_fast_path(&call);
    call_leave(&call);
}

uint32_t heap_pop_mark(struct heap *heap) {
    struct heap_call call;
    uint32_t mark = heap_mark();
    if (!call_enter(&call, heap)) return mark;
    if (call.state && call.state->open_calls)
        mark = call.state->marks[--call.state->open_calls % REMEMBERED_MARKS];
    call_leave(&call);
    return mark;
}

struct heap *heap_named(const char *name) {
    struct heap *heap = strcmp(name, python_heap.name) == 0 ? &python_heap : &malloc_heap;
    if (strcmp(name, heap->name) != 0) {
        uint64_t key = hash_text(HANDLE_HEAP, name);
        if (!(heap = handle_find(key))) {
            struct heap draft = {.name = handle_text(name)};
            heap = draft.name ? handle_add(key, &draft, sizeof draft) : NULL;
        }
    }
    heap = heap ?: &other_heap;
    /* Entering a call adds the heap's record, so it is reported even before its first
     * allocation. */
    struct heap_call call;
    if (call_enter(&call, heap)) call_leave(&call);
    return heap;
}
