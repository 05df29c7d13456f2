/* Reads the calling thread's Python frames, and joins them with its native ones.
 *
 * The frames are read only when a stack is taken, straight from the interpreter's memory. No lock
 * is needed, not even the GIL: only a thread itself changes its frames, and they keep their code
 * objects alive.
 *
 * The interpreter runs a series of Python calls, a "run", inside one native call. In the joined
 * stack, a run takes the place of that native frame:
 *
 *     native:  main  Py_RunMain  evaluate          sorted  evaluate  PyList_New
 *     joined:  main  Py_RunMain  <module>  report  sorted  by_name   PyList_New */
#pragma once

#include "../writer.h"
#include "code.h"

/* A stack as the ids of its locations. */
struct joined_stack {
    uint32_t depth;
    bool is_too_deep;                        /* outer frames were left out */
    uint32_t locations[2 * MAX_STACK_DEPTH]; /* innermost first */
    struct call_path path; /* for sites.c: the previous stack's path in the call tree */
};

/* Where a thread's frames start. */
struct python_thread {
    const struct interpreter *interpreter;
    const char *frame;  /* the innermost; NULL if the thread runs no Python code */
    const char *record; /* of the innermost native call; see `enum frame_linkage` */
};

/* Whether the stack just walked has a frame of the interpreter. Only then may the functions below
 * be called: any other thread's state may have been freed, and the interpreter unloaded. */
bool python_is_on_stack(const struct interpreter *interpreter, const struct walker *walker);

/* Fills in `thread`, and returns a hash of its frames' places. `sp` is its stack pointer. */
uint64_t python_hash_frames(struct python_thread *thread, const struct walker *walker,
                            uintptr_t sp);

/* Joins the thread's frames with the stack just walked. NULL if there is no room. */
struct joined_stack *python_join(struct writer *writer, const struct python_thread *thread);
