/* Visits every live block of a process: those in its ledger, or its samples if it is sampled. */
#pragma once

#include "merge.h"

struct live_block {
    uint64_t address, size, stamp;
    uint64_t count; /* how many blocks it stands for */
    uint32_t slot;  /* of its site */
    uint8_t heap;
    bool is_verified; /* false if it may have been freed during a gap */
};

typedef void block_visitor(void *context, const struct live_block *block);

/* False if the segment was truncated or is closed. The caller holds the lock. */
bool live_blocks_visit(struct merge *merge, block_visitor *visit, void *context);
