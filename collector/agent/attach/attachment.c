/* Starts and stops the agent in a process that is already running.
 *
 * This folder is built only into attached_agent.so, which is agent.so with these files added. That
 * library is never unloaded, since the program may have copied the address of a hook. While it is
 * stopped, a hook only passes its call on. */
#include <string.h>

#include "../modules/loader.h"
#include "../python/interpreter.h"
#include "../shim/shim.h"
#include "patching.h"
#include "request.h"

enum { MOST_VARIABLES = 8 };

EXPORT struct attach_status itt_collector_attachment = {.request_bytes =
                                                            sizeof(struct attach_request)};
static struct attach_status *const status = &itt_collector_attachment;

char *attached_environment[MOST_VARIABLES + 1];

__attribute__((constructor)) static void describe_thread_state(void) {
    const char *thread_pointer;
    __asm__("mov %%fs:0, %0" : "=r"(thread_pointer));
    status->fast_state_offset = (const char *)&this_thread.fast - thread_pointer;
    status->open_calls_offset = (const char *)&this_thread.open_calls - thread_pointer;
}

static void adopt_variables(const struct attach_request *request) {
    memcpy(status->variables, request->variables, sizeof status->variables);
    char *entry = status->variables;
    for (size_t i = 0; i < MOST_VARIABLES; i++) {
        attached_environment[i] = *entry ? entry : NULL;
        if (*entry) entry += strlen(entry) + 1;
    }
}

static enum attach_result stop(void) {
    /* A library with the interpreter may have been unloaded since the last scan. */
    loader_rescan(false);
    session_suspend();
    python_detach();
    status->is_started = status->is_recording = false;
    return patching_undo() == PATCHING_FORBIDDEN ? RESULT_CANNOT_PATCH : RESULT_DONE;
}

/* Recording begins only once every hook is in place. Otherwise a block could be recorded, and then
 * be freed by a module that was not patched yet. */
static enum attach_result start(const struct attach_request *request) {
    if (status->is_started) return RESULT_ALREADY_STARTED;
    if (!patching_find_originals()) return RESULT_OWN_MALLOC;
    session_suspend();
    session_release();
    adopt_variables(request);
    session_prepare();
    session_add_flags(SEGMENT_SHIM | SEGMENT_ATTACHED);
    if (shim_state == SHIM_NOT_STARTED) shim_start_malloc();
    shim_state = SHIM_RECORDING;
    /* Set first, for a child that another thread forks from here on. */
    status->is_started = true;
    enum patching_result patched = patching_apply();
    if (patched == PATCHING_FORBIDDEN || !session_start_anew()) {
        stop();
        return patched == PATCHING_FORBIDDEN ? RESULT_CANNOT_PATCH : RESULT_NO_SEGMENT;
    }
    status->is_recording = true;
    if (patched == PATCHED_ALL_BUT_FROZEN) session_add_flags(SEGMENT_SHIM_BYPASSED);
    loader_rescan(false);
    python_attach();
    return RESULT_DONE;
}

/* Before ACTION_START and ACTION_RELEASE, the command has made sure that no thread is still using
 * the previous session. */
EXPORT enum attach_result itt_collector_serve_request(const struct attach_request *request) {
    if (request->action == ACTION_START) return start(request);
    if (request->action == ACTION_STOP) return stop();
    if (status->is_started) return RESULT_ALREADY_STARTED;
    session_release();
    return RESULT_DONE;
}
