#include "holdings.h"

#include "allowance.h"

struct ledger *ledger_create(void) {
    struct ledger *ledger = calloc(1, sizeof *ledger);
    if (!ledger || (sites_create(&ledger->sites) && blocks_create(&ledger->blocks))) return ledger;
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
    sites_destroy(&ledger->sites);
    free(ledger);
}

struct heap *add_heap(struct ledger *ledger, uint8_t id) {
    struct heap *heap = sites_open(ledger, site_slot(0, id)) ? calloc(1, sizeof *heap) : NULL;
    if (!heap) return NULL;
    heap->id = id;
    if (id >= ledger->heap_end) ledger->heap_end = id + 1u;
    return ledger->heaps[id] = heap;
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
    for (struct site *site; (site = sites_next_open(ledger, &slot));) doubt(&site->figures);
    for (size_t i = 0; i < ledger->heap_end; i++)
        if (ledger->heaps[i]) doubt(&ledger->heaps[i]->figures);
    for (int kind = 0; kind < RECORD_KINDS; kind++) ledger->since_baselines[kind].count = 0;
    /* No later block takes the place of a sample whose free was lost, so they would pile up. */
    if (ledger->is_sampled) blocks_clear(&ledger->blocks);
}
