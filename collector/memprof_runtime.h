/* The functions that memprof_runtime.c offers the agent. A program is linked to that library and
 * preloads the agent, so the two may come from different releases. Any change to this structure
 * therefore needs a new name for the variable. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct memprof_runtime {
    /* Whether this malloc is the library's own, so that its blocks have counts. */
    bool (*counts_blocks_of)(void *(*malloc)(size_t));
    /* A live block's accesses since it was allocated or last asked about. */
    uint64_t (*take_accesses)(const void *block);
    /* Calls `visit` for every live block. */
    void (*each_block)(void (*visit)(const void *block));
};

__attribute__((visibility("default"))) extern const struct memprof_runtime itt_collector_memprof_v1;
