/* ITT's calls that pause, resume and end collection, and those that name or ignore a thread. */
#include <string.h>

#include "../control.h"
#include "calls.h"

enum { SCOPE_HOST = 1 }; /* the other scopes are accelerators, which we do not watch */

void itt_pause(void) { control_set_paused(true); }
void itt_resume(void) { control_set_paused(false); }

void itt_pause_scoped(int scope) {
    if (scope & SCOPE_HOST) control_set_paused(true);
}

void itt_resume_scoped(int scope) {
    if (scope & SCOPE_HOST) control_set_paused(false);
}

void itt_detach(void) { control_detach(); }
void itt_enable_attach(void) { control_allow_undoing_detach(); }
void itt_thread_set_name(const char *name) { control_name_thread(name); }
void itt_thread_ignore(void) { control_ignore_thread(); }

int itt_thr_name_set(const char *name, int length) {
    char whole[MAX_NAME + 2] = "";
    if (!name || length < 0) return -1;
    memcpy(whole, name, strnlen(name, length < MAX_NAME + 1 ? (size_t)length : MAX_NAME + 1));
    control_name_thread(whole);
    return 0;
}
