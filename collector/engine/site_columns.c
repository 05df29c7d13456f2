#include "site_columns.h"

#include "holdings.h"

enum { EVENTS_BETWEEN_SHARDS = 1 << 14 };

static bool list_live_sites(struct site_columns *columns, struct ledger *ledger) {
    columns->slots = ledger->sites.end;
    columns->live_by_slot = calloc(columns->slots, sizeof *columns->live_by_slot);
    columns->live = calloc(ledger->sites.open_count + 1, sizeof *columns->live);
    if (!columns->live_by_slot || !columns->live) return false;
    uint32_t next = 0, count = 0;
    for (struct site *site; (site = sites_next_open(ledger, &next));) {
        if (!site->figures.live_blocks) continue;
        columns->live_by_slot[next - 1] = ++count;
        columns->live[count].profile = site->profile;
    }
    return true;
}

static struct live_site *live_site_in(const struct site_columns *columns, uint32_t slot) {
    uint32_t index = slot < columns->slots ? columns->live_by_slot[slot] : 0;
    return index ? &columns->live[index] : NULL;
}

bool site_columns_take(struct site_columns *columns, struct merge *merge, uint64_t end_stamp,
                       int end_cpu) {
    *columns = (struct site_columns){0};
    if (!snapshot_take(&columns->snapshot, merge, true)) return false;
    if (!end_stamp) return true;
    struct ledger *ledger = merge->ledger;
    if (!list_live_sites(columns, ledger)) return false;
    columns->origin = ledger->origin;
    columns->ms_per_tick = ledger->ms_per_tick;
    uint64_t newest = ledger->account.newest_stamp;
    if (end_stamp < newest) end_stamp = newest;
    for (const struct shard *shard = ledger->blocks.shards; shard < ledger->blocks.shards + SHARDS;
         shard++) {
        for (const struct block *block = shard->slots; block < shard->slots + shard->capacity;
             block++) {
            /* An unverified block may have gone long ago. */
            if (!block->address || block->stamp > newest || is_unverified(ledger, block)) continue;
            struct live_site *site = live_site_in(columns, block->site);
            if (!site) continue;
            ledger_profile_block(ledger, &site->profile, block, end_stamp,
                                 end_cpu < 0 ? block->cpu : (uint32_t)end_cpu);
            births_add(&site->births, block->stamp, block->size);
        }
        if (shard->count > EVENTS_BETWEEN_SHARDS) merge_drain(merge, EVENTS_BETWEEN_SHARDS);
    }
    return true;
}

/* Goes through the snapshot's packed sites, and completes each as a report. */
struct report_reader {
    const struct site_columns *columns;
    size_t offset;
    const struct heap *heaps[MAX_HEAPS];
    struct site_report report;
};

static void start_reading(struct report_reader *reader, const struct site_columns *columns) {
    *reader = (struct report_reader){.columns = columns};
    const struct heap *heaps = columns->snapshot.heaps.items;
    for (size_t i = 0; i < COUNT(columns->snapshot.heaps, struct heap); i++)
        reader->heaps[heaps[i].id] = &heaps[i];
}

static const record_word *next_report(struct report_reader *reader) {
    const struct site_columns *columns = reader->columns;
    if (reader->offset == columns->snapshot.sites.bytes) return NULL;
    const uint8_t *packed = (const uint8_t *)columns->snapshot.sites.items + reader->offset;
    reader->offset += packed_size(packed);
    struct site_report *report = &reader->report;
    unpack_words(report, SITE_COLUMNS, packed);
    struct site *site = &report->site;
    settle_peak_share(site, reader->heaps[site->heap]);
    site->peak_number = 0; /* of no use outside the ledger, so its column stays empty */
    const struct live_site *live =
        live_site_in(columns, site_slot((uint32_t)site->id, (uint8_t)site->heap));
    if (live) {
        site->profile = live->profile;
        births_in_ms(&live->births, columns->origin, columns->ms_per_tick, &report->mean_birth_ms,
                     &report->first_birth_ms);
    }
    return (const record_word *)report;
}

void site_columns_measure(struct site_columns *columns) {
    uint64_t bits[SITE_COLUMNS] = {0};
    struct report_reader reader;
    start_reading(&reader, columns);
    for (const record_word *words; (words = next_report(&reader)); columns->rows++)
        for (unsigned i = 0; i < SITE_COLUMNS; i++) bits[i] |= words[i];
    for (unsigned i = 0; i < SITE_COLUMNS; i++)
        columns->widths[i] = bits[i] >> 32 ? 8 : bits[i] >> 16 ? 4 : bits[i] >> 8 ? 2 : !!bits[i];
}

void site_columns_fill(const struct site_columns *columns, char *const buffers[SITE_COLUMNS]) {
    struct report_reader reader;
    start_reading(&reader, columns);
    size_t row = 0;
    for (const record_word *words; (words = next_report(&reader)); row++)
        for (unsigned i = 0; i < SITE_COLUMNS; i++) {
            /* Each size is spelt out so that its copy is one instruction. Words are little-endian.
             */
            switch (columns->widths[i]) {
            case 1: memcpy(buffers[i] + row, &words[i], 1); break;
            case 2: memcpy(buffers[i] + 2 * row, &words[i], 2); break;
            case 4: memcpy(buffers[i] + 4 * row, &words[i], 4); break;
            case 8: memcpy(buffers[i] + 8 * row, &words[i], 8);
            }
        }
}

void site_columns_free(struct site_columns *columns) {
    snapshot_free(&columns->snapshot);
    free(columns->live);
    free(columns->live_by_slot);
}
