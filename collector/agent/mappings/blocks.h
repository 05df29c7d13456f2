/* The domain `mmap`, in which each of the program's mappings and threads' stacks is a block. */
#pragma once

#include "../stacks/caller.h"
#include "tree.h"

struct session;

/* Decides whose a new range is, by walking the caller's stack. The result is of the given kind,
 * with the caller's site, unless the range is the allocator's or collection is paused. */
struct range_use block_use(struct session *session, enum range_kind kind,
                           const struct caller *caller);

/* These record the life of a range's block. */
void block_add(struct session *session, const struct range *range, size_t size);
void block_set_size(struct session *session, const struct range *range, size_t earlier_size,
                    size_t size);
void block_remove(struct session *session, const struct range *range);
