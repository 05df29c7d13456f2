/* What the commands `attach` and `detach` share with the code that they run in a target.
 *
 * collector/commands/attach/protocol.py mirrors this file, and a test holds the two together. */
#pragma once

#include <stdint.h>

enum { ATTACH_TEXT_BYTES = 512, ATTACH_PATH_BYTES = 4096 };

enum attach_action {
    ACTION_LOAD = 1, /* load the agent's library, which does nothing yet */
    ACTION_START,    /* hook the allocator, and record in a new segment */
    ACTION_STOP,     /* stop recording, and remove the hooks */
    ACTION_RELEASE,  /* after ACTION_STOP, give up the segment and the memory that goes with it */
};

enum attach_result {
    RESULT_DONE = 1,
    RESULT_LOADER_BUSY, /* another thread is in the loader; nothing was changed */
    RESULT_NOT_LOADED,  /* `message` says why */
    RESULT_ALREADY_STARTED,
    RESULT_OWN_MALLOC,
    RESULT_CANNOT_PATCH,
    RESULT_NO_SEGMENT,
};

/* The borrowed thread waits briefly at PROGRESS_WAITING for the command to restore its registers.
 * If the command does not come, the thread goes on to PROGRESS_LEFT and restores them itself. */
enum attach_progress { PROGRESS_RUNNING, PROGRESS_WAITING, PROGRESS_LEFT };

struct attach_request {
    volatile uint64_t progress;
    uint64_t action, result;

    /* The C library's functions, since the bootstrap code is linked to nothing. The last two are
     * NULL in a program that has no threads and a glibc before 2.34. */
    int *(*errno_location)(void);
    void *(*dlopen)(const char *path, int flags);
    char *(*dlerror)(void);
    int (*try_lock)(void *mutex), (*unlock)(void *mutex);
    /* The loader's two locks: one for opening and closing, and one for its list of modules. */
    void *load_lock, *list_lock;
    /* How far from errno the thread's pending message for dlerror is kept, or 0 if unknown. */
    int64_t dlerror_offset;

    /* For ACTION_LOAD: the library's content, for a process that cannot open `path`. */
    const char *image;
    uint64_t image_bytes;
    /* For the other actions: itt_collector_serve_request. */
    enum attach_result (*serve)(const struct attach_request *request);

    /* For ACTION_START: entries such as an environment has, each ended by a NUL. */
    char variables[ATTACH_TEXT_BYTES];
    char message[ATTACH_TEXT_BYTES];
    char path[ATTACH_PATH_BYTES];
};

/* The agent exports this as itt_collector_attachment, where the commands read it. */
struct attach_status {
    uint64_t request_bytes; /* tells an agent of another release apart */
    /* A child that was forked in the middle of ACTION_START has only the first of these. */
    uint64_t is_started, is_recording;
    /* Where each thread's `this_thread` has these two fields, from its thread pointer. */
    int64_t fast_state_offset, open_calls_offset;
    /* Those of the latest ACTION_START. A forked child has the same. */
    char variables[ATTACH_TEXT_BYTES];
};
