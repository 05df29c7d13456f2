/* A ledger as flat arrays: for figures, and to carry it over to the next daemon.
 *
 * Saved state holds these arrays, so their records may only gain words at the end. */
#pragma once

#include "merge.h"

enum site_detail { NO_SITES, LIVE_SITES, ALL_SITES, ONLY_RECORDS };

enum { EVENTS_BETWEEN_SHARDS = 1 << 14 };

struct lane_state {
    uint64_t tail, last_allocated, last_heap, untracked_move;
};

struct snapshot {
    struct array account, heaps, sites, notices, lanes, records;
};

/* The caller holds the lock for all of these. Those that take are false without memory, or once the
 * reader is closed. */
bool snapshot_take(struct snapshot *snapshot, struct merge *merge, enum site_detail detail);
bool snapshot_take_blocks(struct array *blocks, struct merge *merge, unsigned shard);
/* As blocks whose `size` is their count of accesses. */
bool snapshot_take_accesses(struct array *blocks, struct merge *merge, unsigned shard);
void snapshot_free(struct snapshot *snapshot);

/* For a reader that has folded nothing. False, with nothing changed, unless every lane stands where
 * it stood: another daemon may have read on since. */
bool snapshot_restore(const struct snapshot *snapshot, struct merge *merge);
void snapshot_restore_blocks(struct array blocks, struct merge *merge);
void snapshot_restore_accesses(struct array blocks, struct merge *merge);

/* Merges the live blocks into the snapshot's profiles, as if they were freed at `stamp`, and on
 * `cpu` or, if that is negative, on their own. It drains between shards, so that the process need
 * not wait; a block that is freed meanwhile is left out. */
bool snapshot_profile_live_blocks(struct snapshot *snapshot, struct merge *merge, uint64_t stamp,
                                  int cpu);
