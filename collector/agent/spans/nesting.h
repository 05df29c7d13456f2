/* The spans that begin and end on one thread: tasks, legacy events and waits.
 *
 * An end takes the innermost span of its group, which for a task is its domain. So one library's
 * missing end never takes another's task. */
#pragma once

#include "spans.h"

void nesting_begin(struct writer *writer, enum stack_kind kind, uint64_t group, uint64_t id,
                   uint32_t span, struct moment start);

/* False if the group has none open. */
bool nesting_end(struct writer *writer, enum stack_kind kind, uint64_t group, struct moment end,
                 enum ending ending);

/* The innermost with this id or, for the id 0, of this group. */
struct open_span *nesting_find(struct writer *writer, enum stack_kind kind, uint64_t group,
                               uint64_t id);

/* Counts them all as unfinished. */
void nesting_abandon_all(struct writer *writer);
