/* Keeps Python's free lists from charging a leak to the wrong line.
 *
 * Python keeps some dead tuples, lists, dicts and floats, and reuses them without calling its
 * allocator. A line that leaks such objects thus gets them unseen, and the line that next finds the
 * free list empty seems to allocate the leak.
 *
 * So the agent wraps those types' destructors, and lets only a few chosen addresses onto a free
 * list. Any other object is really freed. A program that keeps nothing reuses the chosen addresses
 * for ever, and stays fast. A leak soon uses them up, and from then on calls the allocator itself.
 * New addresses are chosen ever more rarely, which bounds the objects that have a wrong line. */
#pragma once

#include "interpreter.h"

/* The wrapper of the tuples' destructor. */
void free_lists_destroy_tuple(char *tuple);

void free_lists_start_limiting(const struct interpreter *interpreter);
void free_lists_stop_limiting(const struct interpreter *interpreter);

/* An interpreter that was unloaded and loaded again has its own destructors back. */
INLINE void free_lists_keep_limiting(const struct interpreter *interpreter) {
    if (unlikely(load_relaxed(destructor_of(interpreter->reused_types[REUSED_TUPLES])) !=
                 free_lists_destroy_tuple))
        free_lists_start_limiting(interpreter);
}
