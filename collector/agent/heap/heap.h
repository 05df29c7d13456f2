/* Turns allocator calls into events, for ITT's annotations and for the malloc shim alike.
 *
 * A release is published before the allocator frees and an acquisition after it allocates, so the
 * events of a reused address are stamped in their true order.
 *
 * Calls nest: calloc may be built on malloc, and realloc on both malloc and free. Inner calls are
 * never suppressed, since an exception may skip the end of the outer one. The outer call instead
 * takes a `mark` when it begins, and at its end leaves out what was reported since. */
#pragma once

#include "../writer.h"

struct heap {
    const char *name;
    struct record_cache record;
};

SHARED struct heap malloc_heap;

enum { REMEMBERED_MARKS = 8 };

struct last_event {
    const void *block;
    uint32_t serial;
};

/* One thread's recent dealings with one heap. */
struct thread_heap {
    struct cell_record *cell;
    uint64_t until_sample_then; /* the fast state's, just after `allocated` */
    const void *being_freed;
    size_t allocated_size;
    struct last_event allocated, freed, failed;
    /* A ring: the marks of calls that never ended are overwritten in time. */
    uint32_t marks[REMEMBERED_MARKS];
    uint32_t open_calls;
};

/* One call into the agent. Without a writer, its event is lost and only tallied. */
struct heap_call {
    struct session *session;
    struct writer *writer;
    struct thread_heap *state;
    uint32_t heap;
};

/* Equal names give the same heap. */
struct heap *heap_named(const char *name);

INLINE uint32_t heap_mark(void) { return this_thread.fast->serial; }

/* For a writer that another thread takes over: marks count per thread. */
void heap_forget_calls(struct writer *writer);

/* For ITT, whose calls cannot carry the mark from `_begin` to `_end` themselves. */
void heap_push_mark(struct heap *heap);
uint32_t heap_pop_mark(struct heap *heap);

/* A NULL `block` is a failed allocation. */
void heap_allocated(struct heap *heap, uint32_t mark, const void *block, size_t size,
                    const struct caller *caller);

/* The malloc shim's free, which contains no other and takes no stack. */
void heap_freeing_malloc_block(const void *block);

/* The same for a block whose address is known only to be one of these. No other live block may
 * start at any of them. */
void heap_freeing_one_of(const void *const *addresses, size_t count);

/* `caller` may be NULL: a release's stack only serves as the example of an anomaly. */
void heap_free_begin(struct heap *heap, const void *block, const struct caller *caller);
void heap_free_end(struct heap *heap);

void heap_move_begin(struct heap *heap, const void *block);
void heap_move_end(struct heap *heap, uint32_t mark, const void *old_block, const void *new_block,
                   size_t size, const struct caller *caller);
