/* What memprof_runtime.c offers the agent. Programs link the one and preload the other, and the two
 * may be of different releases: a change needs a new name. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct memprof_runtime {
    bool (*counts_blocks_of)(void *(*malloc)(size_t));
    /* A live block's accesses since it was allocated or last asked about. */
    uint64_t (*take_accesses)(const void *block);
    void (*each_block)(void (*visit)(const void *block));
};

__attribute__((visibility("default"))) extern const struct memprof_runtime itt_collector_memprof_v1;
