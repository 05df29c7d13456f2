/* Keeps track of how many blocks and bytes each heap and each site holds. Only the engine's own
 * files include this.
 *
 * A block that is held is either live or unverified. It is unverified if it was allocated before a
 * gap, which is a time during which events were lost: its free may have been among them. */
#pragma once

#include "births.h"
#include "site_store.h"

#define INLINE static inline __attribute__((always_inline))
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

/* Creates the figures of a heap. Returns NULL for lack of memory. */
struct heap *add_heap(struct ledger *ledger, uint8_t id);

/* The next two are in marks.c.
 *
 * Adds to a site's part of each kind of record whose baseline is older than the block. */
void hold_since_baselines(struct ledger *ledger, const struct block *block, uint64_t blocks,
                          uint64_t bytes);
/* Applies an EVENT_RESET or an EVENT_RECORD. */
void apply_mark(struct ledger *ledger, const struct event *event);

INLINE struct heap *heap_for(struct ledger *ledger, uint8_t id) {
    return ledger->heaps[id] ?: add_heap(ledger, id);
}

INLINE const struct block *block_at(struct ledger *ledger, uint8_t heap, uint64_t address) {
    const struct block *block = shard_find(shard_of(&ledger->blocks, address), heap, address);
    return block->address ? block : NULL;
}

/* Whether the table can take another block in this shard. It grows the shard if need be. */
INLINE bool has_room(struct ledger *ledger, struct shard *shard) {
    return ledger->blocks.count < ledger->most_blocks &&
           (shard->count < shard->grow_at || shard_make_room(&ledger->blocks, shard));
}

/* How many of the program's blocks one entry of the table stands for. That is 1 in exact mode. A
 * sample stands for several, and its event carries their number in the high bits of `address`. */
INLINE uint64_t weight_of(const struct ledger *ledger, uint64_t address) {
    return ledger->is_sampled ? address >> SAMPLE_COUNT_SHIFT ?: 1 : 1;
}

/* Converts a stamp to milliseconds since the process's start. */
INLINE uint64_t milliseconds(const struct ledger *ledger, uint64_t stamp) {
    return ms_between(ledger->origin, stamp, ledger->ms_per_tick);
}

/* Brings a site's `peak_bytes`, what it held when its heap was largest, up to date.
 *
 * Updating every site at each new peak would be far too slow, so the heap only counts its peaks. If
 * a site has an older count, it has not changed since the latest peak, and held then what it holds
 * now. So this must be called before the site's live bytes change, and before `peak_bytes` is
 * read. */
INLINE void settle_peak_share(struct site *site, const struct heap *heap) {
    if (site->peak_number == heap->peak_number) return;
    site->peak_number = heap->peak_number;
    site->figures.peak_bytes = site->figures.live_bytes;
}

INLINE bool is_unverified(const struct ledger *ledger, const struct block *block) {
    return ledger->account.has_gap && block->stamp <= ledger->account.gap_stamp;
}

/* Adds to one figure of both `heap` and `site`, which must be local variables of the caller. */
#define ADD_TO_BOTH(field, step) (heap->figures.field += (step), site->figures.field += (step))

/* Adds to the live figures of a heap and a site, and notes a new peak. To subtract, pass `blocks`
 * and `bytes` negated modulo 2^64. */
INLINE void hold_live(struct heap *heap, struct site *site, uint64_t blocks, uint64_t bytes) {
    settle_peak_share(site, heap);
    ADD_TO_BOTH(live_blocks, blocks);
    ADD_TO_BOTH(live_bytes, bytes);
    if (heap->figures.live_bytes > heap->figures.peak_bytes) {
        heap->figures.peak_bytes = heap->figures.live_bytes;
        heap->peak_number++;
    }
}

/* Like hold_live, but for any block: it also allows for a sample's weight, for an unverified block,
 * and for the baselines of records. */
INLINE void hold(struct ledger *ledger, const struct block *block, uint64_t blocks,
                 uint64_t bytes) {
    struct heap *heap = ledger->heaps[block->heap];
    struct site *site = site_at(ledger, block->site);
    blocks *= weight_of(ledger, block->address);
    bytes *= weight_of(ledger, block->address);
    if (is_unverified(ledger, block)) {
        ADD_TO_BOTH(unverified_blocks, blocks);
        ADD_TO_BOTH(unverified_bytes, bytes);
        return;
    }
    if (ledger->account.baselines[RECORD_LEAKS] | ledger->account.baselines[RECORD_GROWTH])
        hold_since_baselines(ledger, block, blocks, bytes);
    hold_live(heap, site, blocks, bytes);
}

INLINE void credit_accesses(struct ledger *ledger, const struct block *block, uint64_t accesses) {
    ledger->account.refused_accesses += !access_counts_credit(&ledger->accesses, block, accesses);
}
