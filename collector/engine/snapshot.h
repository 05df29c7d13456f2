/* Copies a ledger into flat arrays, for a report and to carry it over to the next daemon.
 *
 * Saved state holds these arrays, so their records may only gain words at the end. The sites are
 * packed records (packed_words.h), and the other arrays hold plain structures. */
#pragma once

#include "merge.h"

struct lane_state {
    uint64_t tail, last_allocated, last_heap, untracked_move;
};

struct snapshot {
    struct array account, heaps, sites, notices, lanes, records;
};

/* The caller holds the lock for all of these. Those that take something return false if there is no
 * memory, or once the reader is closed. Only a whole snapshot has the sites and every record. */
bool snapshot_take(struct snapshot *snapshot, struct merge *merge, bool is_whole);
bool snapshot_take_blocks(struct array *blocks, struct merge *merge, unsigned shard);
/* Gives the blocks that were accessed, each with its count of accesses in the `size` field. */
bool snapshot_take_accesses(struct array *blocks, struct merge *merge, unsigned shard);
void snapshot_free(struct snapshot *snapshot);

/* Restores a snapshot into a reader that has applied no event yet. It changes nothing and returns
 * false unless every lane stands where it stood, since another daemon may have read on. */
bool snapshot_restore(const struct snapshot *snapshot, struct merge *merge);
void snapshot_restore_blocks(struct array blocks, struct merge *merge);
void snapshot_restore_accesses(struct array blocks, struct merge *merge);
