#include "site_rows.h"

#include "holdings.h"
#include "sample_scan.h"

static void set_births(struct site_row *row, const struct ledger *ledger,
                       const struct births *births) {
    row->mean_birth_ms = milliseconds(ledger, births_mean_stamp(births));
    row->first_birth_ms = milliseconds(ledger, births->first_stamp);
}

static uint64_t peak_share(struct ledger *ledger, uint32_t slot) {
    struct site *site = ledger->site_pages[slot / SITES_PER_PAGE] ? site_at(ledger, slot) : NULL;
    if (!site || !site->figures.allocations) return 0;
    settle_peak_share(site, ledger->heaps[site->heap]);
    return site->figures.peak_bytes;
}

static bool take_sampled(struct merge *merge, enum site_detail detail, struct array *rows) {
    struct array found;
    bool whole = scan_samples(merge, detail, &found) &&
                 array_reserve(rows, COUNT(found, struct sampled_site) * sizeof(struct site_row));
    for (size_t i = 0; whole && i < COUNT(found, struct sampled_site); i++) {
        const struct sampled_site *site = (struct sampled_site *)found.items + i;
        uint32_t slot = site_slot((uint32_t)site->id, (uint8_t)site->heap);
        struct site_row row = {
            .slot = slot,
            .heap = site->heap,
            .live_blocks = site->live[SAMPLED_BLOCKS],
            .live_bytes = site->live[SAMPLED_BYTES],
            .unverified_bytes = site->unverified[SAMPLED_BYTES],
            .peak_bytes = peak_share(merge->ledger, slot),
            .allocations = site->allocated[SAMPLED_BLOCKS],
            .allocated_bytes = site->allocated[SAMPLED_BYTES],
        };
        set_births(&row, merge->ledger, &site->births);
        APPEND(rows, &row);
    }
    free(found.items);
    return whole;
}

/* It drains between shards, so that the process need not wait. */
static bool add_births(struct merge *merge, struct site_row *rows, size_t count) {
    struct ledger *ledger = merge->ledger;
    size_t slots = count ? rows[count - 1].slot + 1 : 0;
    struct births *by_slot = calloc(slots + 1, sizeof *by_slot);
    if (!by_slot) return false;
    for (const struct shard *shard = ledger->blocks.shards; shard < ledger->blocks.shards + SHARDS;
         shard++) {
        for (const struct block *block = shard->slots; block < shard->slots + shard->capacity;
             block++)
            if (block->address && block->site < slots && !is_unverified(ledger, block))
                births_add(&by_slot[block->site], block->stamp, block->size);
        if (shard->count > EVENTS_BETWEEN_SHARDS) merge_drain(merge, EVENTS_BETWEEN_SHARDS);
    }
    for (size_t i = 0; i < count; i++) set_births(&rows[i], ledger, &by_slot[rows[i].slot]);
    free(by_slot);
    return true;
}

bool site_rows_take(struct merge *merge, enum site_detail detail, struct array *rows) {
    *rows = (struct array){0};
    if (!merge->segment) return false;
    struct ledger *ledger = merge->ledger;
    if (ledger->is_sampled) return take_sampled(merge, detail, rows);
    if (!array_reserve(rows, ledger->site_page_count * SITES_PER_PAGE * sizeof(struct site_row)))
        return false;
    uint32_t next = 0;
    for (struct site *site; (site = ledger_next_site(ledger, &next));) {
        const struct figures *f = &site->figures;
        struct site_row row = {next - 1,
                               site->heap,
                               f->live_blocks,
                               f->live_bytes,
                               f->unverified_bytes,
                               f->peak_bytes,
                               f->allocations,
                               f->allocated_bytes,
                               0,
                               0};
        if (detail == ALL_SITES || f->live_bytes || f->unverified_bytes) APPEND(rows, &row);
    }
    return detail != ALL_SITES || add_births(merge, rows->items, COUNT(*rows, struct site_row));
}
