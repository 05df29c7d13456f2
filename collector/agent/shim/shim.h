/* The malloc shim. It takes effect only when the agent is preloaded: an ITT host opens the agent
 * with local scope, where these definitions interpose nothing. */
#pragma once

#include "fast_path.h"

enum shim_state { SHIM_UNRESOLVED, SHIM_FORWARDING, SHIM_RECORDING };
SHARED enum shim_state shim_state;

/* A fast state has this cell during an operator delete that is already tallied, in case that calls
 * free.
 */
SHARED struct cell_record unread_cell;

void shim_resolve(void);
void shim_resolve_loader(void);
/* Tells the loader's follower that every dlclose from now on will be announced. */
void shim_count_closings(void);
void shim_resolve_operators(const void *next_malloc);

/* The first call comes before there is a second thread, since starting one allocates. Calls that
 * the lookups themselves make are passed on unrecorded. */
INLINE bool shim_records(void) {
    if (unlikely(shim_state == SHIM_UNRESOLVED)) shim_resolve();
    return likely(shim_state == SHIM_RECORDING);
}
