/* A ledger as flat arrays: for figures, and to carry it over to the next daemon.
 *
 * Saved state holds these arrays, so their records may only gain words at the end. */
#pragma once

#include "merge.h"

enum site_detail { NO_SITES, LIVE_SITES, ALL_SITES };

struct lane_state {
    uint64_t tail, last_allocated, last_heap, untracked_move;
};

struct array {
    void *items;
    size_t bytes;
};

struct snapshot {
    struct array account, heaps, sites, notices, lanes;
};

/* The caller holds the lock for all of these. The first two are false without memory, or once the
 * reader is closed. */
bool snapshot_take(struct snapshot *snapshot, struct merge *merge, enum site_detail detail);
bool snapshot_take_blocks(struct array *blocks, struct merge *merge, unsigned shard);
void snapshot_free(struct snapshot *snapshot);

/* For a reader that has folded nothing. False, with nothing changed, unless every lane stands where
 * it stood: another daemon may have read on since. */
bool snapshot_restore(const struct snapshot *snapshot, struct merge *merge);
void snapshot_restore_blocks(struct array blocks, struct merge *merge);
