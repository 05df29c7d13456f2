/* The map of who uses which addresses: the program's own mappings, its threads' stacks, and the
 * allocator's memory. The kernel merges neighbouring anonymous mappings, so /proc cannot say that.
 *
 * Each range has a copy in the segment, from which the daemon learns whose each resident page is. A
 * range of the program's that can be accessed is also a block in the domain `mmap`, so it is in all
 * the figures that a block of malloc is in. It is never left to sampling.
 *
 * Only changes.c calls these functions, from one thread at a time. */
#pragma once

#include "changes.h"

void ranges_apply(struct session *session, const struct range_change *change);
void ranges_forget_blocks(struct session *session);
