/* What the agent learns once about its surroundings. Forked children inherit it. */
#pragma once

#include "base.h"

enum { MAX_NAMESPACE = 64, MAX_NAME = 256, MAX_PATH = 4096 };

/* ITT_COLLECTOR_MAX_WAIT_MS=forever: the process belongs to one daemon, and waits while it lives.
 */
#define WAIT_FOREVER UINT64_MAX

struct settings {
    char namespace[MAX_NAMESPACE + 1];
    char program[MAX_NAME + 1];
    char executable[MAX_PATH];
    bool announces; /* has a segment from its start, even if it never has an event */
    uint64_t max_wait_ns;
    uint64_t sample_bytes; /* 0: exact */
    size_t page_size;
    /* Take every fallback, as on another processor with an old glibc and kernel. */
    bool portable;
    bool starts_paused;
    bool traces;
};

SHARED struct settings settings;

/* False if the agent must stay off. */
bool settings_read(void);
