/* Writes the segment's table of ranges, which tells the daemon whose each resident page is. */
#pragma once

#include "tree.h"

struct session;

/* `version` must differ from the one that the record was last written with. */
void range_record_write(struct range_record *record, uint32_t version, uintptr_t start,
                        uintptr_t end, struct range_use use);

/* The agent's own memory has records, but is not in the tree of ranges.h: that needs memory too. */
void records_add_own_memory(const void *start, size_t size);
void records_remove_own_memory(const void *start);

/* Lists what the agent and the allocator had mapped before the session began. */
void records_add_earlier_memory(struct session *session);

/* Lists the mappings that a forked child has inherited, given the copy of its parent's session. */
void records_add_parents_mappings(struct session *session, struct session *parent);
