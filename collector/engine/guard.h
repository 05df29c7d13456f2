/* Any local user can truncate a segment while it is read, which raises SIGBUS. */
#pragma once

#include <stdbool.h>

/* Cheap to repeat, and must be: faulthandler.enable() displaces the handler. */
void guard_install(void);

/* False if the action was cut short by SIGBUS. */
bool guarded(void (*action)(void *), void *argument);
