/* Turns calls of allocators into events, for ITT's annotations and for the malloc shim alike.
 *
 * A free is published before the allocator frees the block, and an allocation after the
 * allocator has returned it. So when an address is reused, its events are stamped in their true
 * order.
 *
 * Calls can nest: calloc may be built on malloc, and realloc on both malloc and free. The same
 * block must not be counted twice. The agent cannot simply ignore inner calls, since an
 * exception may skip the end of the outer one and leave it ignoring for ever. So inner calls are
 * recorded as usual. The outer call takes a "mark", the thread's count of events, when it
 * begins. At its end it leaves out whatever was recorded for the same block since that mark. */
#pragma once

#include "../writer.h"

/* An allocator whose blocks are counted together. Reports call it a domain. */
struct heap {
    const char *name;
    struct record_cache record;
};

SHARED struct heap malloc_heap, python_heap;

enum { REMEMBERED_MARKS = 8 };

/* A thread's latest event of one kind: its block, and the thread's count of events just after
 * it. */
struct last_event {
    const void *block;
    uint32_t serial;
};

/* One thread's tallies and latest events in one heap. */
struct thread_heap {
    struct cell_record *cell;
    /* The fast state's `until_sample` just after `allocated`. If it is unchanged, nothing was
     * allocated since. */
    uint64_t until_sample_then;
    const void *being_freed;
    size_t allocated_size;
    struct last_event allocated, freed, failed;
    /* The marks of ITT calls that have begun and not ended. It is a ring, so the marks of calls
     * that never end are overwritten in time. */
    uint32_t marks[REMEMBERED_MARKS];
    uint32_t open_calls;
};

/* What one call into the agent works with. If the thread has no writer, `writer` and `state` are
 * NULL, and the call is tallied but its event is lost. */
struct heap_call {
    struct session *session;
    struct writer *writer;
    struct thread_heap *state;
    uint32_t heap;
};

/* Returns the heap of this name, which is made if it is new. */
struct heap *heap_named(const char *name);

INLINE uint32_t heap_mark(void) { return this_thread.fast->serial; }

/* Clears a writer's marks and latest events when a new thread takes it over. */
void heap_forget_calls(struct writer *writer);

/* ITT's `_begin` and `_end` are separate calls with no token between them, so the agent keeps
 * the mark. */
void heap_push_mark(struct heap *heap);
uint32_t heap_pop_mark(struct heap *heap);

/* Records an allocation that began at `mark`. A NULL `block` means that it failed. */
void heap_allocated(struct heap *heap, uint32_t mark, const void *block, size_t size,
                    const struct caller *caller);

/* Records a free that makes no nested call, and so needs no matching end. It takes no stack. */
void heap_freeing_malloc_block(const void *block);
void heap_freeing_python_object(const void *block);

/* The same for a block of malloc whose address is known only to be one of these. No other live
 * block may start at any of them. */
void heap_freeing_one_of(const void *const *addresses, size_t count);

/* Records a free that may make nested calls. `caller` may be NULL: a free's stack is only used
 * to show an example of an anomaly. */
void heap_free_begin(struct heap *heap, const void *block, const struct caller *caller);
void heap_free_end(struct heap *heap);

/* A "move" is a reallocation. From its beginning, the allocator may release the old block and
 * give its address to another thread. Only its end tells whether it did. */
void heap_move_begin(struct heap *heap, const void *block);
void heap_move_end(struct heap *heap, uint32_t mark, const void *old_block, const void *new_block,
                   size_t size, const struct caller *caller);
