/* What the agent reads once, at its start, from its environment variables and from the kernel.
 * A forked child inherits it. */
#pragma once

#include "../layout.h"
#include "base.h"

enum { MAX_COMMAND_LINE = MAX_PATH - 1 };

/* ITT_COLLECTOR_MAX_WAIT_MS=forever, which `run` and `check` set. The process then belongs to one
 * daemon, and waits for it for as long as that daemon lives. */
#define WAIT_FOREVER UINT64_MAX

struct settings {
    char namespace[MAX_NAMESPACE + 1];
    char program[MAX_NAME + 1];
    char executable[MAX_PATH];
    /* The arguments, each followed by ARGUMENT_END. It is empty if the user named the program. */
    char command_line[MAX_COMMAND_LINE + 1];
    bool announces; /* make a segment at the start, even if no event ever comes */
    /* The `run` or `check` that scans this process for lost blocks at its exit, or 0. */
    int scanner_pid;
    uint64_t max_wait_ns;  /* how long a thread with a full lane waits for a stalled daemon */
    uint64_t sample_bytes; /* the mean interval between samples; 0 in exact mode */
    size_t page_size;
    /* Take every fallback, as on another processor with an old glibc and kernel. */
    bool portable;
    bool starts_paused;
    bool follows_python; /* record Python's frames and objects */
    bool traces;         /* send spans through the lanes, for `run --trace` */
    /* Segment flags that name the variables with bad values. The agent may not write to the
     * target's stderr, so it leaves the complaining to the daemon. */
    uint32_t complaints;
};

SHARED struct settings settings;

/* Takes the place of the process's environment. Only the library that `attach` loads defines it, so
 * it is NULL in any other. */
SHARED char *attached_environment[] __attribute__((weak));

/* Fills in `settings`. Returns false if the agent must stay off. */
bool settings_read(void);

/* Returns an environment variable's value, or NULL if it is unset or empty. */
const char *settings_variable(const char *name);
