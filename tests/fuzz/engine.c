/* Fuzzes the engine's reading of a segment and its restoring of saved state, with libFuzzer.
 *
 * An input is one byte of options, then a count and the records for each table, and then the arrays
 * of a saved ledger. The memory between the tables is poisoned, so that AddressSanitizer reports a
 * read that strays out of one. */
#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "../../collector/engine/allowance.h"
#include "../../collector/engine/sample_scan.h"
#include "../../collector/engine/site_columns.h"

enum { SPAN = 4096, TABLES = 5, SIZE = (TABLES + 1) * SPAN, SAMPLED = 1, TIGHT = 2, RESTORED = 4 };

/* Takes up to `bytes` from the front of the input. */
static struct array take(struct array *input, size_t bytes) {
    struct array part = {input->items, bytes < input->bytes ? bytes : input->bytes};
    *input = (struct array){(char *)input->items + part.bytes, input->bytes - part.bytes};
    return part;
}

static struct region table(struct merge *merge, struct array *input, enum table_id id,
                           size_t number, size_t record_size, size_t capacity) {
    char *start = merge->segment + number * SPAN;
    struct array count = take(input, 1), records = take(input, record_size * capacity);
    if (count.bytes) header_of(merge)->tables[id].count = *(uint8_t *)count.items;
    memcpy(start, records.items, records.bytes);
    ASAN_POISON_MEMORY_REGION(start + record_size * capacity, SPAN - record_size * capacity);
    return (struct region){number * SPAN, record_size, capacity};
}

/* Whatever the events were, the sites' figures must add up to their heaps'. */
static void check_balance(struct ledger *ledger) {
    uint64_t balance = 0;
    struct array copy;
    if (!sites_copy(ledger, &copy)) abort();
    const uint8_t *packed = copy.items;
    for (size_t at = 0; at < copy.bytes; at += packed_size(packed + at)) {
        struct site site;
        unpack_words(&site, SITE_WORDS, packed + at);
        balance += site.figures.allocations + site.figures.frees + site.figures.live_bytes;
    }
    free(copy.items);
    for (struct heap **heap = ledger->heaps; heap < ledger->heaps + MAX_HEAPS; heap++)
        if (*heap)
            balance -=
                (*heap)->figures.allocations + (*heap)->figures.frees + (*heap)->figures.live_bytes;
    if (balance) abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!size) return 0;
    struct array input = {(void *)(data + 1), size - 1};
    struct merge merge = {.size = SIZE, .ledger = ledger_create()};
    merge.segment = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    merge.lanes = table(&merge, &input, TABLE_LANES, 1, sizeof(struct lane_record), 3);
    merge.events = table(&merge, &input, TABLE_EVENTS, 2, sizeof(struct event), 32);
    merge.heaps = table(&merge, &input, TABLE_HEAPS, 3, sizeof(struct heap_record), 3);
    merge.sites = table(&merge, &input, TABLE_SITES, 4, sizeof(struct site_record), 3);
    merge.samples = table(&merge, &input, TABLE_SAMPLES, 5, sizeof(struct sample_record), 4);
    struct ledger *ledger = merge.ledger;
    for (int i = 0; i < BUCKETS; i++)
        ledger->sizes.bounds[i] = i < BUCKETS - 1 ? 16ULL << 2 * i : ~0ULL;
    scale_prepare(&ledger->sizes);
    ledger->lifetimes = ledger->sizes;
    ledger->is_sampled = *data & SAMPLED;
    ledger->most_blocks = *data & TIGHT ? 4 : 1000;
    site_allowance.limit = *data & TIGHT ? 2000 : 1 << 20;

    merge_open(&merge);
    if (*data & RESTORED) {
        struct snapshot saved = {.account = take(&input, sizeof(struct account))};
        saved.lanes = take(&input, 3 * sizeof(struct lane_state));
        saved.heaps = take(&input, sizeof(struct heap));
        saved.sites = take(&input, 4 * PACKED_HEADER);
        saved.records = take(&input, sizeof(struct record) + sizeof(struct part));
        if (snapshot_restore(&saved, &merge)) {
            snapshot_restore_blocks(input, &merge);
            snapshot_restore_accesses(input, &merge);
        }
    }
    while (merge_drain(&merge, 5)) {}
    if (!(*data & RESTORED)) check_balance(ledger);
    struct array sites;
    struct site_columns columns;
    sites_tidy(ledger);
    if (!scan_samples(&merge, true, &sites) || !site_columns_take(&columns, &merge, 1000, -1))
        abort();
    site_columns_measure(&columns);
    free(sites.items);
    site_columns_free(&columns);
    ASAN_UNPOISON_MEMORY_REGION(merge.segment, SIZE);
    merge_close(&merge);
    if (block_allowance.used || site_allowance.used) abort();
    return 0;
}
