/* Reads the calling thread's Python frames.
 *
 * They are read only when a stack is taken, straight from the interpreter's memory. No lock is
 * needed, not even the GIL: only a thread itself changes its frames, and they keep their code
 * objects alive.
 *
 * These functions are only for a thread that python_is_on_stack has approved.
 * Any other thread's state may have been freed, and the interpreter unloaded. */
#pragma once

#include "../stacks/window.h"
#include "code.h"

/* Where a thread's frames start. */
struct python_thread {
    const struct interpreter *interpreter;
    const char *frame;  /* the innermost; NULL if the thread runs no Python code */
    const char *record; /* of the innermost native call; see `enum frame_linkage` */
    uint64_t hash;      /* of all that python_list_frames would list */
};

struct python_frame {
    struct code_place place;
    uintptr_t record; /* an address in the native frame that evaluates it, or 0 */
};

/* A thread's innermost frames. */
struct python_frames {
    uint32_t count;
    bool has_more;
    struct python_frame innermost_first[MAX_STACK_DEPTH];
};

/* Fills in the rest of `thread`, whose `interpreter` is set. `sp` is its stack pointer. */
void python_read_thread(struct python_thread *thread, const struct thread_stack *stack,
                        uintptr_t sp);

/* For a build whose threads have no `record`, and a thread whose state may have been freed or whose
 * frames may have been left by longjmp. It lets the kernel test each address before it reads there.
 * Returns the innermost entry frame if all the frames are sound, and otherwise 0. */
uintptr_t python_find_record_carefully(const struct interpreter *interpreter);

/* An address in the native frame that evaluates the innermost Python frame, or 0. */
uintptr_t python_innermost_record(const struct python_thread *thread);

void python_list_frames(const struct python_thread *thread, struct python_frames *frames);
