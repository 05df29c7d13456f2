/* The spans that begin and end on one thread, and so form a stack: tasks, events and waits.
 *
 * An end does not name its span. It ends the innermost open span of its group, which for a task is
 * its domain. So if one library forgets an end, the tasks of other libraries are not affected. */
#pragma once

#include "spans.h"

void nesting_begin(struct writer *writer, enum stack_kind kind, uint64_t group, uint64_t id,
                   uint32_t span, struct moment start);

/* Ends the innermost open span of a group. Returns false if there is none. */
bool nesting_end(struct writer *writer, enum stack_kind kind, uint64_t group, struct moment end,
                 enum ending ending);

/* The innermost open span with this id or, if `id` is 0, of this group. NULL if there is none. */
struct open_span *nesting_find(struct writer *writer, enum stack_kind kind, uint64_t group,
                               uint64_t id);

/* Empties the thread's stacks, and counts every span in them as unfinished. */
void nesting_abandon_all(struct writer *writer);
