#include "holdings.h"

#include "allowance.h"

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
    allowance_return(&site_allowance, &ledger->site_share, ledger->site_share.taken);
    free(ledger);
}

/* The heaps' own `other` sites are outside the allowance: they take what it refuses. */
bool add_site_page(struct ledger *ledger, uint32_t slot) {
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

bool ledger_admits(struct ledger *ledger, uint32_t site) {
    if (!site || (site < MAX_SITES && has_site_page(ledger, site_slot(site, 0)))) return true;
    if (!ledger->account.refused_sites) ledger->account.refused_sites = 1;
    return false;
}

struct heap *add_heap(struct ledger *ledger, uint8_t id) {
    struct heap *heap = has_site_page(ledger, site_slot(0, id)) ? calloc(1, sizeof *heap) : NULL;
    if (!heap) return NULL;
    heap->id = id;
    if (id >= ledger->heap_end) ledger->heap_end = id + 1u;
    return ledger->heaps[id] = heap;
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
