/* Fills a new ledger with what an earlier daemon knew about a process that is still running.
 *
 * A daemon that stopped cleanly saved its heaps, sites and blocks, which the ledger_restore
 * functions take back. The file may be damaged, and this daemon may have less memory, so each item
 * is checked. A daemon that was killed left only each heap's totals in the segment, which
 * ledger_inherit takes. */
#include "holdings.h"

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
    bool is_valid = saved->id < MAX_SITES && saved->heap < MAX_HEAPS && ledger->heaps[saved->heap];
    struct site *site = is_valid ? sites_open(ledger, slot) : NULL;
    if (!site) {
        ledger->account.refused_sites += saved->figures.allocations;
        return;
    }
    if (sites_is_pinned(site)) return; /* damaged state has it twice */
    *site = *saved;
    if (site->figures.live_blocks || site->figures.unverified_blocks) sites_pin(site);
}

void ledger_restore_block(struct ledger *ledger, const struct block *saved) {
    struct block block = *saved;
    if (!block.address || !ledger->heaps[block.heap]) return;
    const struct site *site = site_if_open(ledger, block.site);
    bool has_site =
        site && sites_is_pinned(site) && site->figures.allocations && site->heap == block.heap;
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
    /* The block cannot be kept, so its free would not be recognised and it would look leaked. Take
     * it out of the totals that were restored. If its site is missing, use the heap's site 0 for
     * the subtraction, and put that site back as it was afterwards. */
    ledger->account.refused_blocks++;
    struct site *other = site_at(ledger, site_slot(0, block.heap)), untouched = *other;
    if (!has_site) block.site = site_slot(0, block.heap);
    hold(ledger, &block, -1ULL, -block.size);
    /* `hold` also subtracted it from the parts of records, which never had it. Undo that. */
    uint64_t weight = weight_of(ledger, block.address);
    if (!is_unverified(ledger, &block))
        hold_since_baselines(ledger, &block, weight, block.size * weight);
    if (!has_site) *other = untouched;
}

void ledger_restore_accesses(struct ledger *ledger, const struct block *saved) {
    const struct block *block = block_at(ledger, saved->heap, saved->address);
    if (block) credit_accesses(ledger, block, saved->size);
}
