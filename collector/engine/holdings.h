/* What the ledger's own files share: finding its heaps, sites and blocks, and what each holds. */
#pragma once

#include "births.h"
#include "site_store.h"

#define INLINE static inline __attribute__((always_inline))
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

struct heap *add_heap(struct ledger *ledger, uint8_t id);

/* In marks.c. */
void hold_since_baselines(struct ledger *ledger, const struct block *block, uint64_t blocks,
                          uint64_t bytes);
void apply_mark(struct ledger *ledger, const struct event *event);

INLINE struct heap *heap_for(struct ledger *ledger, uint8_t id) {
    return ledger->heaps[id] ?: add_heap(ledger, id);
}

INLINE const struct block *block_at(struct ledger *ledger, uint8_t heap, uint64_t address) {
    const struct block *block = shard_find(shard_of(&ledger->blocks, address), heap, address);
    return block->address ? block : NULL;
}

INLINE bool has_room(struct ledger *ledger, struct shard *shard) {
    return ledger->blocks.count < ledger->most_blocks &&
           (shard->count < shard->grow_at || shard_make_room(&ledger->blocks, shard));
}

/* How many blocks the one at `address` stands for. */
INLINE uint64_t weight_of(const struct ledger *ledger, uint64_t address) {
    return ledger->is_sampled ? address >> SAMPLE_COUNT_SHIFT ?: 1 : 1;
}

/* Since the process's start. */
INLINE uint64_t milliseconds(const struct ledger *ledger, uint64_t stamp) {
    return ms_between(ledger->origin, stamp, ledger->ms_per_tick);
}

INLINE void settle_peak_share(struct site *site, const struct heap *heap) {
    if (site->peak_number == heap->peak_number) return;
    site->peak_number = heap->peak_number;
    site->figures.peak_bytes = site->figures.live_bytes;
}

INLINE bool is_unverified(const struct ledger *ledger, const struct block *block) {
    return ledger->account.has_gap && block->stamp <= ledger->account.gap_stamp;
}

#define ADD_TO_BOTH(field, step) (heap->figures.field += (step), site->figures.field += (step))

/* In both, `blocks` and `bytes` are negative modulo 2^64 when the block shrinks or goes. */
INLINE void hold_live(struct heap *heap, struct site *site, uint64_t blocks, uint64_t bytes) {
    settle_peak_share(site, heap);
    ADD_TO_BOTH(live_blocks, blocks);
    ADD_TO_BOTH(live_bytes, bytes);
    if (heap->figures.live_bytes > heap->figures.peak_bytes) {
        heap->figures.peak_bytes = heap->figures.live_bytes;
        heap->peak_number++;
    }
}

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
