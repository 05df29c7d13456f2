#include "ledger.h"

#include "counting.h"

void scale_prepare(struct histogram_scale *scale) {
    uint8_t bucket = 0;
    for (int bits = 1; bits <= 64; bits++) {
        uint64_t least = bits == 1 ? 0 : 1ULL << (bits - 1);
        while (scale->bounds[bucket] < least) bucket++;
        scale->first_by_bit_length[bits] = bucket;
    }
}

/* Opens the site of an allocation, or its heap's `other` site if there is no room. */
INLINE uint32_t slot_for(struct ledger *ledger, const struct event *event) {
    uint32_t id = event->site;
    if (!sites_open(ledger, site_slot(id, event->heap))) {
        ledger->account.refused_sites++;
        id = 0;
    }
    struct site *site = site_at(ledger, site_slot(id, event->heap));
    if (!site->figures.allocations) {
        site->id = id;
        site->heap = event->heap;
    }
    return site_slot(id, event->heap);
}

void ledger_profile_block(struct ledger *ledger, struct profile *profile, const struct block *block,
                          uint64_t stamp, uint32_t cpu) {
    struct life life =
        life_of(ledger, block, access_counts_of(&ledger->accesses, block), stamp, cpu);
    profile_add(profile, life, weight_of(ledger, block->address));
}

static void count_anomaly(struct ledger *ledger, struct heap *heap, enum anomaly kind,
                          const struct event *event) {
    heap->figures.anomalies[kind]++;
    if (!heap->example_sites[kind]) heap->example_sites[kind] = event->site;
    if (kind != DUPLICATE_ALLOCATION && !ledger->account.has_gap)
        heap->unmatched_frees_before_gap++;
}

/* Removes the old block when an allocation arrives for an address that is still in the table. */
static void displace(struct ledger *ledger, struct site *site, const struct block *block,
                     const struct event *event) {
    /* Another thread is reallocating it, and has released it but not yet reported that. */
    if (block->mover) return count_free(ledger, &(struct lane_memory){0}, block, event, false);
    hold(ledger, block, -1ULL, -block->size);
    end_accesses(ledger, block);
    if (is_unverified(ledger, block)) return; /* its free was lost: no fault of the program */
    count_anomaly(ledger, ledger->heaps[event->heap], DUPLICATE_ALLOCATION, event);
    site->figures.anomalies[DUPLICATE_ALLOCATION]++;
}

INLINE bool allocate(struct ledger *ledger, struct heap *heap, struct lane_memory *lane,
                     const struct event *event) {
    uint32_t slot = slot_for(ledger, event);
    struct site *site = site_at(ledger, slot);
    if (site->heap != event->heap) return false;
    count_allocation(ledger, heap, site, lane, event, weight_of(ledger, event->address));

    struct shard *shard = shard_of(&ledger->blocks, event->address);
    bool fits = has_room(ledger, shard);
    struct block *block = shard_find(shard, event->heap, event->address);
    if (block->address) {
        displace(ledger, site, block, event);
    } else if (fits) {
        shard->count++;
        ledger->blocks.count++;
    } else {
        ledger->account.refused_blocks++;
        return true;
    }
    *block = block_from(event, slot);
    hold(ledger, block, 1, block->size);
    begin_accesses(ledger, block);
    return true;
}

static void set_size(struct ledger *ledger, struct block *block, uint64_t size) {
    hold(ledger, block, 0, size - block->size);
    uint64_t accesses = end_accesses(ledger, block);
    block->size = size;
    begin_accesses(ledger, block);
    credit_accesses(ledger, block, accesses);
}

static void resize(struct ledger *ledger, struct heap *heap, struct block *block, uint64_t size) {
    struct site *site = site_at(ledger, block->site);
    uint64_t weight = weight_of(ledger, block->address);
    ADD_TO_BOTH(sizes[bucket_of(&ledger->sizes, block->size)], -weight);
    ADD_TO_BOTH(sizes[bucket_of(&ledger->sizes, size)], weight);
    ADD_TO_BOTH(allocated_bytes, (size - block->size) * weight);
    set_size(ledger, block, size);
}

/* A pool's first block lies at the very address of the slab that it took from malloc, so a free is
 * never matched across the shim's heap and another. */
static struct block *in_another_heap(const struct shard *shard, const struct event *event) {
    struct block *found = NULL;
    if (event->heap == MALLOC_HEAP) return NULL;
    for (struct block *block = shard_home(shard, event->address); block->address;
         block = shard_next(shard, block))
        if (block->address == event->address && block->heap != MALLOC_HEAP &&
            block->heap != event->heap && (!found || block->stamp > found->stamp))
            found = block;
    return found;
}

/* A block freed through the wrong heap is gone all the same: keeping it would be a false leak. */
static void free_unmatched(struct ledger *ledger, struct heap *heap, struct lane_memory *lane,
                           struct shard *shard, const struct event *event) {
    struct block inherited = {.address = event->address, .heap = event->heap};
    departures_add(&ledger->departures, &inherited, event->stamp);
    /* After a gap, the block's own allocation may be what was lost. */
    bool certain = !ledger->account.has_gap && !ledger->account.refused_blocks;
    /* The block's allocation may also have been skipped during a pause. A block of another heap at
     * this address is then the slab that it was cut from, which must stay. */
    bool maybe_skipped = ledger->first_skip_stamp && event->stamp >= ledger->first_skip_stamp;
    struct block *block = maybe_skipped ? NULL : in_another_heap(shard, event);
    /* If we have refused blocks for lack of room, an unknown block is no fault of the program. */
    if (!ledger->account.refused_blocks)
        count_anomaly(ledger, heap, block && certain ? MISMATCHED_FREE : UNTRACKED_FREE, event);
    if (!block) return;
    site_at(ledger, block->site)->figures.anomalies[MISMATCHED_FREE] += certain;
    count_free(ledger, lane, block, event, false);
    blocks_remove(&ledger->blocks, shard, block);
}

INLINE void change_block(struct ledger *ledger, struct heap *heap, struct lane_memory *lane,
                         const struct event *event) {
    struct shard *shard = shard_of(&ledger->blocks, event->address);
    struct block *block = shard_find(shard, event->heap, event->address);
    bool known = block->address, ours = known && block->mover == lane->id;
    switch (event->kind) {
    case EVENT_FREE:
        if (!known) return free_unmatched(ledger, heap, lane, shard, event);
        break;
    case EVENT_FREE_AGAIN:
        if (!known) return;
        break;
    case EVENT_RESIZE:
        if (known) resize(ledger, heap, block, event->value);
        return;
    case EVENT_MOVE_BEGIN:
        /* The block stays live, so an exception that skips the end of the call loses nothing. */
        if (known) block->mover = lane->id;
        if (!known || lane->untracked_move == event->address)
            lane->untracked_move = known ? 0 : event->address;
        return;
    case EVENT_MOVE_FAILED:
        if (ours) block->mover = 0;
        return;
    case EVENT_MOVE_DONE:
        if (ours) break;
        /* Otherwise the block was unknown, or another thread has already reused its address. */
        if (lane->untracked_move != event->address) return;
        lane->untracked_move = 0;
        return free_unmatched(ledger, heap, lane, shard, event);
    }
    count_free(ledger, lane, block, event, false);
    blocks_remove(&ledger->blocks, shard, block);
}

/* A resize corrects an allocation. This comes later, and takes nothing back from the totals. */
static void change_mapping(struct ledger *ledger, const struct event *event) {
    struct shard *shard = shard_of(&ledger->blocks, event->address);
    struct block *block = shard_find(shard, event->heap, event->address);
    if (!block->address) return;
    struct heap *heap = ledger->heaps[block->heap];
    struct site *site = site_at(ledger, block->site);
    if (event->value > block->size) ADD_TO_BOTH(allocated_bytes, event->value - block->size);
    set_size(ledger, block, event->value);
}

static void apply_rarer_kind(struct ledger *ledger, const struct event *event) {
    const struct block *block;
    switch (event->kind) {
    case EVENT_RESET:
    case EVENT_RECORD: return apply_mark(ledger, event);
    case EVENT_FORK: ledger->departures.fork_stamp = event->stamp; return;
    case EVENT_SET_SIZE: return change_mapping(ledger, event);
    case EVENT_ACCESS:
        ledger->account.refused_accesses +=
            !access_counts_add(&ledger->accesses, event->address, event->value);
        return;
    case EVENT_BLOCK_ACCESSES:
        if ((block = block_at(ledger, event->heap, event->address)))
            credit_accesses(ledger, block, event->value);
        return;
    default: ledger->notices[ledger->notice_count++ % RECENT_NOTICES] = *event;
    }
}

bool ledger_apply(struct ledger *ledger, struct lane_memory *lane, const struct event *event) {
    if (!event->kind || !event->address || event->site >= MAX_SITES) return false;
    ledger->account.events++;
    if (event->stamp > ledger->account.newest_stamp) ledger->account.newest_stamp = event->stamp;
    if (event->kind > EVENT_MOVE_FAILED) {
        apply_rarer_kind(ledger, event);
        return true;
    }
    struct heap *heap = heap_for(ledger, event->heap);
    if (!heap) return false;
    if (event->kind == EVENT_ALLOCATE) return allocate(ledger, heap, lane, event);
    change_block(ledger, heap, lane, event);
    return true;
}
