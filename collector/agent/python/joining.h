/* Joins a thread's Python frames with its native ones.
 *
 * The interpreter runs a series of Python calls, a "run", inside one native call. In the joined
 * stack, a run takes the place of that native frame:
 *
 *     native:  main  Py_RunMain  evaluate          sorted  evaluate  PyList_New
 *     joined:  main  Py_RunMain  <module>  report  sorted  by_name   PyList_New
 *
 * Some of the interpreter's own frames are left out, where they would do harm:
 *
 * - Its parser, compiler and unmarshaller recurse, and would give one line of Python thousands of
 *   stacks. So of a long series of its frames at a stack's inner end, only both ends are kept.
 * - Each import would have hundreds of stacks, and make all those below it 20 frames deeper. So
 *   importlib's frames, with the interpreter's inside them, become just the outermost one.
 * - If the joined stack is too deep, its frames between the Python ones make room for those. */
#pragma once

#include "../writer.h"
#include "frames.h"

/* A stack as the ids of its locations. */
struct joined_stack {
    uint32_t depth;
    bool has_python;                         /* false while the interpreter starts and ends */
    bool is_in_import;                       /* it has a frame of importlib */
    bool ends_at_greenlet;                   /* it reaches the start of a greenlet */
    bool is_too_deep;                        /* outer frames were left out */
    uint32_t locations[2 * MAX_STACK_DEPTH]; /* innermost first */
    struct call_path path; /* for sites.c: the previous stack's path in the call tree */
};

/* Whether the stack just walked shows that the thread's Python frames may be read. False in a
 * signal handler that has interrupted the interpreter's own code, which may be halfway through
 * linking a frame. */
bool python_is_on_stack(const struct interpreter *interpreter, const struct walker *walker);

/* A hash of those frames of the stack just walked that python_join would use. */
uint64_t python_hash_native_frames(const struct python_thread *thread, const struct walker *walker);

/* Joins the thread's frames with the stack just walked. NULL if there is no room. */
struct joined_stack *python_join(struct writer *writer, const struct python_thread *thread);

/* Cuts a stack that `is_in_import` to its innermost line. If that is importlib's, which says
 * nothing, it keeps what python_keep_telling_frames does. */
void python_cut_import(struct writer *writer);

/* For a stack that must be cut to a few frames, because the tables are nearly full. It leaves the
 * innermost frame and the Python ones, so that the few have a line of the program. */
void python_keep_telling_frames(struct session *session, struct joined_stack *joined);
