#include "snapshot.h"

#include "site_store.h"

bool snapshot_take(struct snapshot *snapshot, struct merge *merge, bool is_whole) {
    *snapshot = (struct snapshot){0};
    if (!merge->segment) return false;
    struct ledger *ledger = merge->ledger;
    if (!array_reserve(&snapshot->account, sizeof ledger->account) ||
        !array_reserve(&snapshot->heaps, ledger->heap_end * sizeof(struct heap)) ||
        !array_reserve(&snapshot->notices, sizeof ledger->notices) ||
        !array_reserve(&snapshot->lanes, merge->lane_count * sizeof(struct lane_state)) ||
        !records_pack(&ledger->records, is_whole, &snapshot->records) ||
        (is_whole && !sites_copy(ledger, &snapshot->sites)))
        return false;
    APPEND(&snapshot->account, &ledger->account);
    for (size_t id = 0; id < ledger->heap_end; id++)
        if (ledger->heaps[id]) APPEND(&snapshot->heaps, ledger->heaps[id]);
    uint64_t end = ledger->notice_count;
    for (uint64_t number = end > RECENT_NOTICES ? end - RECENT_NOTICES : 0; number < end; number++)
        APPEND(&snapshot->notices, &ledger->notices[number % RECENT_NOTICES]);
    for (uint32_t id = 0; id < merge->lane_count; id++) {
        const struct cursor *at = &merge->cursors[id];
        struct lane_state lane = {at->tail, at->memory.last_allocated, at->memory.last_heap,
                                  at->memory.untracked_move};
        APPEND(&snapshot->lanes, &lane);
    }
    return true;
}

bool snapshot_take_blocks(struct array *blocks, struct merge *merge, unsigned index) {
    *blocks = (struct array){0};
    if (!merge->segment) return false;
    const struct shard *shard = &merge->ledger->blocks.shards[index % SHARDS];
    if (!array_reserve(blocks, shard->count * sizeof(struct block))) return false;
    for (const struct block *block = shard->slots; block < shard->slots + shard->capacity; block++)
        if (block->address) APPEND(blocks, block);
    return true;
}

bool snapshot_take_accesses(struct array *blocks, struct merge *merge, unsigned index) {
    if (merge->segment && !merge->ledger->accesses.in_use) return array_reserve(blocks, 0);
    if (!snapshot_take_blocks(blocks, merge, index)) return false;
    struct block *all = blocks->items, *kept = all;
    for (size_t i = 0; i < COUNT(*blocks, struct block); i++)
        if ((all[i].size = access_counts_of(&merge->ledger->accesses, &all[i]))) *kept++ = all[i];
    blocks->bytes = (size_t)(kept - all) * sizeof *all;
    return true;
}

void snapshot_free(struct snapshot *snapshot) {
    free(snapshot->records.items);
    free(snapshot->account.items);
    free(snapshot->heaps.items);
    free(snapshot->sites.items);
    free(snapshot->notices.items);
    free(snapshot->lanes.items);
}

static bool lanes_stand_still(const struct array *lanes, const struct merge *merge) {
    size_t saved = COUNT(*lanes, struct lane_state);
    for (size_t id = 1; id < merge->lane_count; id++)
        if (merge->cursors[id].tail != (id < saved ? ITEM(*lanes, struct lane_state, id).tail : 0))
            return false;
    return saved <= merge->lane_count;
}

static void restore_sites(struct array sites, struct ledger *ledger) {
    const uint8_t *packed = sites.items;
    for (size_t at = 0; at < sites.bytes && packed_fits(packed + at, sites.bytes - at);
         at += packed_size(packed + at)) {
        struct site site;
        unpack_words(&site, SITE_WORDS, packed + at);
        ledger_restore_site(ledger, &site);
    }
}

bool snapshot_restore(const struct snapshot *snapshot, struct merge *merge) {
    if (!merge->segment || merge->damage || snapshot->account.bytes != sizeof(struct account) ||
        !lanes_stand_still(&snapshot->lanes, merge))
        return false;
    struct ledger *ledger = merge->ledger;
    ledger->account = ITEM(snapshot->account, struct account, 0);
    for (size_t id = 0; id < COUNT(snapshot->lanes, struct lane_state); id++) {
        struct lane_state lane = ITEM(snapshot->lanes, struct lane_state, id);
        merge->cursors[id].memory = (struct lane_memory){lane.last_allocated, lane.untracked_move,
                                                         (uint16_t)id, (uint8_t)lane.last_heap};
    }
    for (size_t i = 0; i < COUNT(snapshot->notices, struct event); i++)
        ledger->notices[ledger->notice_count++ % RECENT_NOTICES] =
            ITEM(snapshot->notices, struct event, i);
    for (size_t i = 0; i < COUNT(snapshot->heaps, struct heap); i++)
        ledger_restore_heap(ledger, &ITEM(snapshot->heaps, struct heap, i));
    restore_sites(snapshot->sites, ledger);
    records_unpack(&ledger->records, snapshot->records);
    return true;
}

static void restore_each(struct array blocks, struct merge *merge,
                         void (*restore)(struct ledger *, const struct block *)) {
    size_t count = merge->segment ? COUNT(blocks, struct block) : 0;
    for (size_t i = 0; i < count; i++) restore(merge->ledger, &ITEM(blocks, struct block, i));
}

void snapshot_restore_blocks(struct array blocks, struct merge *merge) {
    restore_each(blocks, merge, ledger_restore_block);
}

void snapshot_restore_accesses(struct array blocks, struct merge *merge) {
    restore_each(blocks, merge, ledger_restore_accesses);
}
