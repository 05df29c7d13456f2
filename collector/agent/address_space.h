/* The agent's use of the target's address space.
 *
 * The agent's mappings count against two of the target's limits: RLIMIT_AS, and after mlockall also
 * RLIMIT_MEMLOCK. Whatever the agent uses up, the program's own allocations cannot have. So the
 * agent maps memory only when it needs it, takes a small share of RLIMIT_AS at most, and keeps what
 * it maps out of the locked memory. */
#pragma once

#include "base.h"

/* Reads RLIMIT_AS, from which address_space_share follows. */
void address_space_read_limit(void);

/* The most bytes that the agent's private memory may take. Its views of the segment may take as
 * much again. */
size_t address_space_share(void);

/* Returns zeroed memory that is private to the process, or NULL. */
void *map_private(size_t size);
void unmap_private(void *start, size_t size);

/* Like map_private, but without listing the pages as the agent's for a scan. That list itself
 * lives in such memory. */
void *map_unlisted(size_t size);

/* Undoes the effect of mlockall on a mapping. It also discards the mapping's first page, so the
 * mapping must be either shared or still empty. Returns whether it was locked. */
bool unlock_mapping(void *start, size_t size);

/* Maps memory now that map_private will hand out once the kernel gives no more. */
void address_space_set_aside(size_t size);
