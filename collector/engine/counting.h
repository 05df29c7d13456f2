/* What an allocation and a free do to the figures, and the fast path that nearly all of them take.
 */
#pragma once

#include "holdings.h"

INLINE unsigned bucket_of(const struct histogram_scale *scale, uint64_t value) {
    unsigned bucket = scale->first_by_bit_length[64 - __builtin_clzll(value | 1)];
    return bucket + (value > scale->bounds[bucket]);
}

INLINE struct life life_of(const struct ledger *ledger, const struct block *block,
                           uint64_t accesses, uint64_t stamp, uint32_t cpu) {
    return (struct life){
        block->size, accesses, milliseconds(ledger, block->stamp), milliseconds(ledger, stamp),
        block->cpu,  cpu};
}

INLINE uint64_t end_accesses(struct ledger *ledger, const struct block *block) {
    return ledger->accesses.in_use ? access_counts_end(&ledger->accesses, block) : 0;
}

INLINE void begin_accesses(struct ledger *ledger, const struct block *block) {
    if (ledger->accesses.in_use)
        ledger->account.refused_accesses += !access_counts_begin(&ledger->accesses, block);
}

INLINE void count_allocation(struct ledger *ledger, struct heap *heap, struct site *site,
                             struct lane_memory *lane, const struct event *event, uint64_t weight) {
    unsigned bucket = bucket_of(&ledger->sizes, event->value);
    ADD_TO_BOTH(allocations, weight);
    ADD_TO_BOTH(allocated_bytes, event->value * weight);
    ADD_TO_BOTH(sizes[bucket], weight);
    lane->last_allocated = event->address;
    lane->last_heap = event->heap;
}

INLINE struct block block_from(const struct event *event, uint32_t slot) {
    return (struct block){
        event->address, event->value, event->stamp, slot, event->cpu, 0, event->heap, 0};
}

INLINE void count_free(struct ledger *ledger, struct lane_memory *lane, const struct block *block,
                       const struct event *event, bool is_plain) {
    struct heap *heap = ledger->heaps[block->heap];
    struct site *site = site_at(ledger, block->site);
    uint64_t lifetime = event->stamp > block->stamp ? event->stamp - block->stamp : 0;
    uint64_t weight = is_plain ? 1 : weight_of(ledger, block->address);
    unsigned bucket = bucket_of(&ledger->lifetimes, lifetime);
    bool temporary = lane->last_allocated == block->address && lane->last_heap == block->heap;
    if (temporary) lane->last_allocated = 0;
    if (unlikely(block->stamp <= ledger->departures.fork_stamp))
        departures_add(&ledger->departures, block, event->stamp);
    /* Only the agent knows what a thread allocated between two samples. */
    if (!is_plain && ledger->is_sampled) temporary = event->kind == EVENT_FREE && event->value;
    if (is_plain)
        hold_live(heap, site, -1ULL, -block->size);
    else
        hold(ledger, block, -1ULL, -block->size);
    struct life life = life_of(ledger, block, is_plain ? 0 : end_accesses(ledger, block),
                               event->stamp, event->cpu);
    profile_add(&site->profile, life, weight);
    if (unlikely(life.freed_ms >= life.allocated_ms + SHORTEST_WAIT_MS))
        sites_add_wait(site, life.allocated_ms, life.freed_ms);
    ADD_TO_BOTH(frees, weight);
    ADD_TO_BOTH(lifetimes[bucket], weight);
    ADD_TO_BOTH(temporary_allocations, temporary * weight);
    unsigned __int128 ticks = (unsigned __int128)lifetime * weight + heap->lifetime_ticks[0];
    heap->lifetime_ticks[0] = (uint64_t)ticks;
    heap->lifetime_ticks[1] += (uint64_t)(ticks >> 64);
}

/* A ledger is plain if it is exact, and has had no gap, no baseline and no counted access. */
INLINE bool ledger_is_plain(const struct ledger *ledger) {
    const struct account *account = &ledger->account;
    return !(ledger->is_sampled | ledger->accesses.in_use | account->has_gap |
             account->baselines[RECORD_LEAKS] | account->baselines[RECORD_GROWTH]);
}

/* The fast path of a plain ledger. It applies a new block at an open site, or the free of a known
 * block. For any other event it changes nothing, and returns false. */
INLINE bool ledger_apply_fast(struct ledger *ledger, struct lane_memory *lane,
                              const struct event *event) {
    if (unlikely(!event->address || event->site >= MAX_SITES)) return false;
    struct shard *shard = shard_of(&ledger->blocks, event->address);
    struct block *block = shard_find(shard, event->heap, event->address);
    if (event->kind == EVENT_FREE) {
        if (unlikely(!block->address)) return false;
        count_free(ledger, lane, block, event, true);
        blocks_remove(&ledger->blocks, shard, block);
    } else {
        uint32_t slot = MAX_HEAPS + event->site;
        struct site *site = site_if_open(ledger, slot);
        if (unlikely(event->kind != EVENT_ALLOCATE || block->address || !event->site || !site))
            return false;
        if (unlikely(!site->figures.allocations || site->heap != event->heap ||
                     shard->count >= shard->grow_at || ledger->blocks.count >= ledger->most_blocks))
            return false;
        struct heap *heap = ledger->heaps[event->heap];
        shard->count++;
        ledger->blocks.count++;
        *block = block_from(event, slot);
        count_allocation(ledger, heap, site, lane, event, 1);
        hold_live(heap, site, 1, event->value);
    }
    ledger->account.events++;
    if (event->stamp > ledger->account.newest_stamp) ledger->account.newest_stamp = event->stamp;
    return true;
}
