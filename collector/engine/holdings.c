/* Creates and destroys a ledger and its heaps, and handles a gap in its events. */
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
    departures_destroy(&ledger->departures);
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

/* Moves all that is live to the unverified figures. */
static void make_unverified(struct figures *figures) {
    figures->unverified_blocks += figures->live_blocks;
    figures->unverified_bytes += figures->live_bytes;
    figures->live_blocks = figures->live_bytes = 0;
}

void ledger_mark_gap(struct ledger *ledger, uint64_t stamp) {
    /* Extend the gap over every event so far. Then every block in the table is unverified, and
     * whole totals can be moved without looking at the blocks one by one. */
    if (stamp < ledger->account.newest_stamp) stamp = ledger->account.newest_stamp;
    if (stamp > ledger->account.gap_stamp) ledger->account.gap_stamp = stamp;
    ledger->account.has_gap = true;
    uint32_t slot = 0;
    for (struct site *site; (site = sites_next_open(ledger, &slot));)
        make_unverified(&site->figures);
    for (size_t i = 0; i < ledger->heap_end; i++)
        if (ledger->heaps[i]) make_unverified(&ledger->heaps[i]->figures);
    for (int kind = 0; kind < RECORD_KINDS; kind++) ledger->since_baselines[kind].count = 0;
    /* In exact mode, a block whose free was lost leaves the table when its address is reused.
     * Nothing reliably replaces a sample in that way, so such samples would pile up. */
    if (ledger->is_sampled) blocks_clear(&ledger->blocks);
}
