/* Leads a running program's calls of its allocator to the agent's hooks, and back again.
 *
 * The caller of each function must hold the loader's lock, so that no module comes or goes. */
#pragma once

#include "../base.h"

/* Sets the hooks' next definitions to those that the program is bound to. Returns false if the
 * executable defines malloc itself: its own calls then use no binding, and cannot be hooked. */
bool patching_find_originals(void);

/* From best to worst. Whichever it is, all the other changes have been made. */
enum patching_result {
    PATCHED_ALL,
    PATCHED_ALL_BUT_FROZEN, /* the program has made a page with a binding read-only */
    PATCHING_FORBIDDEN,     /* the system forbade a change */
};

enum patching_result patching_apply(void);
enum patching_result patching_undo(void);
