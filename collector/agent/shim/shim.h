/* The malloc shim: the hooks through which the agent sees an unmodified program's allocations.
 *
 * The shim takes effect only when the agent is preloaded. An ITT host opens the agent with local
 * scope, and then no call of the program is bound to these definitions. */
#pragma once

#include "fast_path.h"
#include "hooks.h"

enum shim_state { SHIM_NOT_STARTED, SHIM_FORWARDING, SHIM_RECORDING };
SHARED enum shim_state shim_state;

/* Finds every hook's next definition, and prepares the agent to record. */
void shim_start(void);

/* The parts of shim_start that belong to the other files of this folder. */
void shim_start_malloc(void);
void shim_start_operators(void);
void shim_start_watching_dlclose(void);

/* Every hook calls this first. It returns false if the hook must only pass the call on, as for the
 * allocations that shim_start itself causes.
 *
 * The first call starts the shim. That needs no lock: creating a thread allocates, so the first
 * call comes while there is only one. */
INLINE bool shim_records(void) {
    if (unlikely(shim_state == SHIM_NOT_STARTED)) shim_start();
    return likely(shim_state == SHIM_RECORDING);
}
