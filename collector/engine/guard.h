/* Lets the daemon survive a segment that is truncated while it is being read.
 *
 * Touching a mapped page beyond the end of its file raises SIGBUS, and the owner of a segment can
 * truncate it at any time. So all code that touches a segment runs inside `guarded`. */
#pragma once

#include <stdbool.h>

/* Installs the handler for SIGBUS. It is cheap, and needs to be called repeatedly, because Python's
 * faulthandler.enable() replaces the handler. */
void guard_install(void);

/* Calls `action(argument)`. If that raises SIGBUS, it is abandoned where it stands, and the result
 * is false. Calls must not be nested. */
bool guarded(void (*action)(void *), void *argument);
