#include "ledger.h"

#include <stdlib.h>

#include "allowance.h"

#define INLINE static inline __attribute__((always_inline))

void scale_prepare(struct histogram_scale *scale) {
    uint8_t bucket = 0;
    for (int bits = 1; bits <= 64; bits++) {
        uint64_t least = bits == 1 ? 0 : 1ULL << (bits - 1);
        while (scale->bounds[bucket] < least) bucket++;
        scale->first_by_bit_length[bits] = bucket;
    }
}

INLINE unsigned bucket_of(const struct histogram_scale *scale, uint64_t value) {
    unsigned bucket = scale->first_by_bit_length[64 - __builtin_clzll(value | 1)];
    return bucket + (value > scale->bounds[bucket]);
}

struct ledger *ledger_create(void) {
    struct ledger *ledger = calloc(1, sizeof *ledger);
    if (!ledger || blocks_create(&ledger->blocks)) return ledger;
    ledger_destroy(ledger);
    return NULL;
}

void ledger_destroy(struct ledger *ledger) {
    if (!ledger) return;
    blocks_destroy(&ledger->blocks);
    for (int kind = 0; kind < RECORD_KINDS; kind++) parts_destroy(&ledger->since_baselines[kind]);
    records_destroy(&ledger->records);
    access_counts_destroy(&ledger->accesses);
    for (size_t i = 0; i < ledger->heap_end; i++) free(ledger->heaps[i]);
    for (size_t i = 0; i < ledger->site_page_end; i++) free(ledger->site_pages[i]);
    allowance_return(&site_allowance, &ledger->site_share, ledger->site_share);
    free(ledger);
}

INLINE struct site *site_at(struct ledger *ledger, uint32_t slot) {
    return &ledger->site_pages[slot / SITES_PER_PAGE][slot % SITES_PER_PAGE];
}

/* The heaps' own `other` sites are outside the allowance: they take what it refuses. */
static bool add_site_page(struct ledger *ledger, uint32_t slot) {
    uint32_t page = slot / SITES_PER_PAGE;
    size_t cost = slot < MAX_HEAPS ? 0 : SITES_PER_PAGE;
    if (cost && !allowance_take(&site_allowance, &ledger->site_share, cost)) return false;
    if (!(ledger->site_pages[page] = calloc(SITES_PER_PAGE, sizeof(struct site)))) {
        allowance_return(&site_allowance, &ledger->site_share, cost);
        return false;
    }
    ledger->site_page_count++;
    if (page >= ledger->site_page_end) ledger->site_page_end = page + 1;
    return true;
}

INLINE bool has_site_page(struct ledger *ledger, uint32_t slot) {
    return ledger->site_pages[slot / SITES_PER_PAGE] || add_site_page(ledger, slot);
}

bool ledger_admits(struct ledger *ledger, uint32_t site) {
    if (!site || (site < MAX_SITES && has_site_page(ledger, site_slot(site, 0)))) return true;
    if (!ledger->account.refused_sites) ledger->account.refused_sites = 1;
    return false;
}

static struct heap *add_heap(struct ledger *ledger, uint8_t id) {
    struct heap *heap = has_site_page(ledger, site_slot(0, id)) ? calloc(1, sizeof *heap) : NULL;
    if (!heap) return NULL;
    heap->id = id;
    if (id >= ledger->heap_end) ledger->heap_end = id + 1u;
    return ledger->heaps[id] = heap;
}

INLINE struct heap *heap_for(struct ledger *ledger, uint8_t id) {
    return ledger->heaps[id] ?: add_heap(ledger, id);
}

INLINE uint32_t slot_for(struct ledger *ledger, const struct event *event) {
    uint32_t id = event->site;
    if (!has_site_page(ledger, site_slot(id, event->heap))) {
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

/* How many blocks the one at `address` stands for. */
INLINE uint64_t weight_of(const struct ledger *ledger, uint64_t address) {
    return ledger->is_sampled ? address >> SAMPLE_COUNT_SHIFT ?: 1 : 1;
}

INLINE void settle_peak_share(struct site *site, const struct heap *heap) {
    if (site->peak_number == heap->peak_number) return;
    site->peak_number = heap->peak_number;
    site->figures.peak_bytes = site->figures.live_bytes;
}

struct site *ledger_next_site(struct ledger *ledger, uint32_t *slot) {
    while (*slot < ledger->site_page_end * SITES_PER_PAGE) {
        if (!ledger->site_pages[*slot / SITES_PER_PAGE]) {
            *slot += SITES_PER_PAGE;
            continue;
        }
        struct site *site = site_at(ledger, (*slot)++);
        if (!site->figures.allocations) continue;
        settle_peak_share(site, ledger->heaps[site->heap]);
        return site;
    }
    return NULL;
}

INLINE bool is_unverified(const struct ledger *ledger, const struct block *block) {
    return ledger->account.has_gap && block->stamp <= ledger->account.gap_stamp;
}

#define ADD_TO_BOTH(field, step) (heap->figures.field += (step), site->figures.field += (step))

static void hold_since_baselines(struct ledger *ledger, const struct block *block, uint64_t blocks,
                                 uint64_t bytes) {
    struct part part = {site_at(ledger, block->site)->id, block->heap, blocks, bytes};
    for (int kind = 0; kind < RECORD_KINDS; kind++) {
        uint64_t baseline = ledger->account.baselines[kind];
        if (baseline && block->stamp > baseline) parts_add(&ledger->since_baselines[kind], part);
    }
}

/* `blocks` and `bytes` are negative modulo 2^64 when the block shrinks or goes. */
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
    settle_peak_share(site, heap);
    ADD_TO_BOTH(live_blocks, blocks);
    ADD_TO_BOTH(live_bytes, bytes);
    if (heap->figures.live_bytes > heap->figures.peak_bytes) {
        heap->figures.peak_bytes = heap->figures.live_bytes;
        heap->peak_number++;
    }
}

INLINE uint64_t milliseconds(const struct ledger *ledger, uint64_t stamp) {
    uint64_t ticks = stamp > ledger->origin ? stamp - ledger->origin : 0;
    return (uint64_t)((unsigned __int128)ticks * ledger->ms_per_tick >> 64);
}

INLINE struct life life_of(const struct ledger *ledger, const struct block *block,
                           uint64_t accesses, uint64_t stamp, uint32_t cpu) {
    return (struct life){
        block->size, accesses, milliseconds(ledger, block->stamp), milliseconds(ledger, stamp),
        block->cpu,  cpu};
}

void ledger_profile_block(struct ledger *ledger, struct profile *profile, const struct block *block,
                          uint64_t stamp, uint32_t cpu) {
    if (is_unverified(ledger, block)) return; /* it may have gone long ago */
    struct life life =
        life_of(ledger, block, access_counts_of(&ledger->accesses, block), stamp, cpu);
    profile_add(profile, life, weight_of(ledger, block->address));
}

INLINE uint64_t end_accesses(struct ledger *ledger, const struct block *block) {
    return ledger->accesses.in_use ? access_counts_end(&ledger->accesses, block) : 0;
}

INLINE void begin_accesses(struct ledger *ledger, const struct block *block) {
    if (ledger->accesses.in_use)
        ledger->account.refused_accesses += !access_counts_begin(&ledger->accesses, block);
}

static void credit_accesses(struct ledger *ledger, const struct block *block, uint64_t accesses) {
    ledger->account.refused_accesses += !access_counts_credit(&ledger->accesses, block, accesses);
}

INLINE void count_free(struct ledger *ledger, struct lane_memory *lane, const struct block *block,
                       const struct event *event) {
    struct heap *heap = ledger->heaps[block->heap];
    struct site *site = site_at(ledger, block->site);
    uint64_t lifetime = event->stamp > block->stamp ? event->stamp - block->stamp : 0;
    uint64_t weight = weight_of(ledger, block->address);
    unsigned bucket = bucket_of(&ledger->lifetimes, lifetime);
    bool temporary = lane->last_allocated == block->address && lane->last_heap == block->heap;
    if (temporary) lane->last_allocated = 0;
    /* Only the agent knows what a thread allocated between two samples. */
    if (ledger->is_sampled) temporary = event->kind == EVENT_FREE && event->value;
    hold(ledger, block, -1ULL, -block->size);
    profile_add(&site->profile,
                life_of(ledger, block, end_accesses(ledger, block), event->stamp, event->cpu),
                weight);
    ADD_TO_BOTH(frees, weight);
    ADD_TO_BOTH(lifetimes[bucket], weight);
    ADD_TO_BOTH(temporary_allocations, temporary * weight);
    unsigned __int128 ticks = (unsigned __int128)lifetime * weight + heap->lifetime_ticks[0];
    heap->lifetime_ticks[0] = (uint64_t)ticks;
    heap->lifetime_ticks[1] += (uint64_t)(ticks >> 64);
}

static void count_anomaly(struct ledger *ledger, struct heap *heap, enum anomaly kind,
                          const struct event *event) {
    heap->figures.anomalies[kind]++;
    if (!heap->example_sites[kind]) heap->example_sites[kind] = event->site;
    if (kind != DUPLICATE_ALLOCATION && !ledger->account.has_gap)
        heap->unmatched_frees_before_gap++;
}

/* An allocation at an address that is still in the table. */
static void displace(struct ledger *ledger, struct site *site, const struct block *block,
                     const struct event *event) {
    /* Its reallocation has evidently released it, and has yet to say so. */
    if (block->mover) return count_free(ledger, &(struct lane_memory){0}, block, event);
    hold(ledger, block, -1ULL, -block->size);
    end_accesses(ledger, block);
    if (is_unverified(ledger, block)) return; /* its free was lost: no fault of the program */
    count_anomaly(ledger, ledger->heaps[event->heap], DUPLICATE_ALLOCATION, event);
    site->figures.anomalies[DUPLICATE_ALLOCATION]++;
}

INLINE bool has_room(struct ledger *ledger, struct shard *shard) {
    return ledger->blocks.count < ledger->most_blocks &&
           (shard->count < shard->grow_at || shard_make_room(&ledger->blocks, shard));
}

INLINE bool allocate(struct ledger *ledger, struct heap *heap, struct lane_memory *lane,
                     const struct event *event) {
    uint32_t slot = slot_for(ledger, event);
    struct site *site = site_at(ledger, slot);
    if (site->heap != event->heap) return false;
    unsigned bucket = bucket_of(&ledger->sizes, event->value);
    uint64_t weight = weight_of(ledger, event->address);
    ADD_TO_BOTH(allocations, weight);
    ADD_TO_BOTH(allocated_bytes, event->value * weight);
    ADD_TO_BOTH(sizes[bucket], weight);
    lane->last_allocated = event->address;
    lane->last_heap = event->heap;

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
    *block = (struct block){
        event->address, event->value, event->stamp, slot, event->cpu, 0, event->heap, 0};
    hold(ledger, block, 1, block->size);
    begin_accesses(ledger, block);
    return true;
}

static void resize(struct ledger *ledger, struct heap *heap, struct block *block, uint64_t size) {
    struct site *site = site_at(ledger, block->site);
    uint64_t weight = weight_of(ledger, block->address);
    ADD_TO_BOTH(sizes[bucket_of(&ledger->sizes, block->size)], -weight);
    ADD_TO_BOTH(sizes[bucket_of(&ledger->sizes, size)], weight);
    ADD_TO_BOTH(allocated_bytes, (size - block->size) * weight);
    hold(ledger, block, 0, size - block->size);
    uint64_t accesses = end_accesses(ledger, block);
    block->size = size;
    begin_accesses(ledger, block);
    credit_accesses(ledger, block, accesses);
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
    /* After a gap, the block's own allocation may be what was lost. */
    bool certain = !ledger->account.has_gap && !ledger->account.refused_blocks;
    /* It may also have been skipped, and then a slab at its address must stay. */
    bool maybe_skipped = ledger->first_skip_stamp && event->stamp >= ledger->first_skip_stamp;
    struct block *block = maybe_skipped ? NULL : in_another_heap(shard, event);
    /* A block that there was no room for is our doing, not the program's. */
    if (!ledger->account.refused_blocks)
        count_anomaly(ledger, heap, block && certain ? MISMATCHED_FREE : UNTRACKED_FREE, event);
    if (!block) return;
    site_at(ledger, block->site)->figures.anomalies[MISMATCHED_FREE] += certain;
    count_free(ledger, lane, block, event);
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
    count_free(ledger, lane, block, event);
    blocks_remove(&ledger->blocks, shard, block);
}

static void make_record(struct ledger *ledger, enum record_kind kind, const struct event *event) {
    const struct account *account = &ledger->account;
    uint64_t baseline = account->baselines[kind];
    struct parts *parts = &ledger->since_baselines[kind];
    if (!baseline) {
        /* Since the start, a site's part is simply what it holds. */
        uint32_t slot = parts->count = 0;
        for (struct site *site; (site = ledger_next_site(ledger, &slot));)
            if (site->figures.live_blocks)
                parts_add(parts, (struct part){site->id, site->heap, site->figures.live_blocks,
                                               site->figures.live_bytes});
    }
    bool is_whole =
        !account->refused_blocks && !(account->has_gap && account->gap_stamp >= baseline);
    records_add(&ledger->records,
                (struct record){kind, event->stamp, baseline, event->site, is_whole, 0}, parts);
}

static void fold_mark(struct ledger *ledger, const struct event *event) {
    for (enum record_kind kind = 0; kind < RECORD_KINDS; kind++) {
        if (!(event->address >> kind & 1)) continue;
        if (event->kind == EVENT_RECORD) {
            make_record(ledger, kind, event);
        } else {
            /* No block that is already in the table may count as younger. */
            ledger->account.baselines[kind] = ledger->account.newest_stamp ?: 1;
            ledger->since_baselines[kind].count = 0;
        }
    }
}

static const struct block *block_at(struct ledger *ledger, uint8_t heap, uint64_t address) {
    const struct block *block = shard_find(shard_of(&ledger->blocks, address), heap, address);
    return block->address ? block : NULL;
}

static void fold_rarer_kind(struct ledger *ledger, const struct event *event) {
    const struct block *block;
    switch (event->kind) {
    case EVENT_RESET:
    case EVENT_RECORD: return fold_mark(ledger, event);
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

bool ledger_fold(struct ledger *ledger, struct lane_memory *lane, const struct event *event) {
    if (!event->kind || !event->address || event->site >= MAX_SITES) return false;
    ledger->account.events++;
    if (event->stamp > ledger->account.newest_stamp) ledger->account.newest_stamp = event->stamp;
    if (event->kind > EVENT_MOVE_FAILED) {
        fold_rarer_kind(ledger, event);
        return true;
    }
    struct heap *heap = heap_for(ledger, event->heap);
    if (!heap) return false;
    if (event->kind == EVENT_ALLOCATE) return allocate(ledger, heap, lane, event);
    change_block(ledger, heap, lane, event);
    return true;
}

static void doubt(struct figures *figures) {
    figures->unverified_blocks += figures->live_blocks;
    figures->unverified_bytes += figures->live_bytes;
    figures->live_blocks = figures->live_bytes = 0;
}

void ledger_mark_gap(struct ledger *ledger, uint64_t stamp) {
    /* Covering everything folded so far lets whole totals move, with no pass over the blocks. */
    if (stamp < ledger->account.newest_stamp) stamp = ledger->account.newest_stamp;
    if (stamp > ledger->account.gap_stamp) ledger->account.gap_stamp = stamp;
    ledger->account.has_gap = true;
    uint32_t slot = 0;
    for (struct site *site; (site = ledger_next_site(ledger, &slot));) doubt(&site->figures);
    for (size_t i = 0; i < ledger->heap_end; i++)
        if (ledger->heaps[i]) doubt(&ledger->heaps[i]->figures);
    for (int kind = 0; kind < RECORD_KINDS; kind++) ledger->since_baselines[kind].count = 0;
    /* No later block takes the place of a sample whose free was lost, so they would pile up. */
    if (ledger->is_sampled) blocks_clear(&ledger->blocks);
}

void ledger_inherit(struct ledger *ledger, uint8_t id, uint64_t blocks, uint64_t bytes) {
    struct heap *heap = blocks ? heap_for(ledger, id) : NULL;
    if (!heap) return;
    heap->figures.unverified_blocks = blocks;
    heap->figures.unverified_bytes = heap->figures.peak_bytes = bytes;
}

void ledger_restore_heap(struct ledger *ledger, const struct heap *saved) {
    struct heap *heap = saved->id < MAX_HEAPS ? heap_for(ledger, (uint8_t)saved->id) : NULL;
    if (heap) *heap = *saved;
}

void ledger_restore_site(struct ledger *ledger, const struct site *saved) {
    uint32_t slot = site_slot((uint32_t)saved->id, (uint8_t)saved->heap);
    if (saved->id < MAX_SITES && saved->heap < MAX_HEAPS && ledger->heaps[saved->heap] &&
        has_site_page(ledger, slot))
        *site_at(ledger, slot) = *saved;
    else
        ledger->account.refused_sites += saved->figures.allocations;
}

void ledger_restore_block(struct ledger *ledger, const struct block *saved) {
    struct block block = *saved;
    if (!block.address || !ledger->heaps[block.heap]) return;
    bool has_site = block.site < SITE_SLOTS && ledger->site_pages[block.site / SITES_PER_PAGE] &&
                    site_at(ledger, block.site)->figures.allocations &&
                    site_at(ledger, block.site)->heap == block.heap;
    struct shard *shard = shard_of(&ledger->blocks, block.address);
    if (has_site && has_room(ledger, shard)) {
        struct block *slot = shard_find(shard, block.heap, block.address);
        shard->count += !slot->address;
        ledger->blocks.count += !slot->address;
        *slot = block;
        uint64_t weight = weight_of(ledger, block.address);
        if (!is_unverified(ledger, slot))
            hold_since_baselines(ledger, slot, weight, block.size * weight);
        return;
    }
    /* Its free will not be recognised, so it must not stay live. */
    ledger->account.refused_blocks++;
    struct site *other = site_at(ledger, site_slot(0, block.heap)), untouched = *other;
    if (!has_site) block.site = site_slot(0, block.heap);
    hold(ledger, &block, -1ULL, -block.size);
    /* That also took it from the parts since the baselines, where it has not yet been put. */
    uint64_t weight = weight_of(ledger, block.address);
    if (!is_unverified(ledger, &block))
        hold_since_baselines(ledger, &block, weight, block.size * weight);
    if (!has_site) *other = untouched;
}

void ledger_restore_accesses(struct ledger *ledger, const struct block *saved) {
    const struct block *block = block_at(ledger, saved->heap, saved->address);
    if (block) credit_accesses(ledger, block, saved->size);
}
