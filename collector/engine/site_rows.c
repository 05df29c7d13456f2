#include "site_rows.h"

#include "sample_scan.h"
#include "site_store.h"

static bool take_sampled(struct merge *merge, struct array *rows) {
    struct array found;
    bool whole = scan_samples(merge, false, &found) &&
                 array_reserve(rows, COUNT(found, struct sampled_site) * sizeof(struct site_row));
    for (size_t i = 0; whole && i < COUNT(found, struct sampled_site); i++) {
        const struct sampled_site *site = (struct sampled_site *)found.items + i;
        struct site_row row = {
            .slot = site_slot((uint32_t)site->id, (uint8_t)site->heap),
            .heap = site->heap,
            .live_blocks = site->live[SAMPLED_BLOCKS],
            .live_bytes = site->live[SAMPLED_BYTES],
            .unverified_blocks = site->unverified[SAMPLED_BLOCKS],
            .unverified_bytes = site->unverified[SAMPLED_BYTES],
        };
        APPEND(rows, &row);
    }
    free(found.items);
    return whole;
}

bool site_rows_take(struct merge *merge, struct array *rows) {
    *rows = (struct array){0};
    if (!merge->segment) return false;
    struct ledger *ledger = merge->ledger;
    if (ledger->is_sampled) return take_sampled(merge, rows);
    if (!array_reserve(rows, ledger->sites.open_count * sizeof(struct site_row))) return false;
    uint32_t next = 0;
    for (struct site *site; (site = sites_next_open(ledger, &next));) {
        const struct figures *held = &site->figures;
        struct site_row row = {
            .slot = next - 1,
            .heap = site->heap,
            .live_blocks = held->live_blocks,
            .live_bytes = held->live_bytes,
            .unverified_blocks = held->unverified_blocks,
            .unverified_bytes = held->unverified_bytes,
        };
        if (held->live_bytes || held->unverified_bytes) APPEND(rows, &row);
    }
    return true;
}
