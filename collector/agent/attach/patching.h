/* Leads a running program's calls of its allocator to the agent's hooks, and back again.
 *
 * The caller of each function must hold the loader's lock, so that no module comes or goes. */
#pragma once

#include "../base.h"

/* Sets the hooks' next definitions to those that the program is bound to. Returns false if the
 * executable defines malloc itself: its own calls then use no binding, and cannot be hooked. */
bool patching_find_originals(void);

/* Returns false if the system forbade a change. The others have been made all the same. */
bool patching_apply(void);
bool patching_undo(void);
