/* The engine's half of the program in ring_writers.c. It reads the events, and prints how many
 * blocks are left. */
#include <stdio.h>
#include <stdlib.h>

#include "../../../collector/engine/sample_scan.h"

static struct region region_of(const struct merge *merge, enum table_id id) {
    const struct table_header *table = &header_of(merge)->tables[id];
    return (struct region){table->offset, table->record_size, table->capacity};
}

static uint64_t live_samples(struct merge *merge) {
    struct array found;
    uint64_t blocks = 0;
    if (!scan_samples(merge, true, &found)) abort();
    for (size_t i = 0; i < found.bytes / sizeof(struct sampled_site); i++)
        blocks += ((struct sampled_site *)found.items)[i].live[SAMPLED_BLOCKS];
    free(found.items);
    return blocks;
}

void read_until(char *segment, size_t size, _Atomic bool *finished) {
    static struct merge merge;
    merge = (struct merge){.segment = segment, .size = size, .ledger = ledger_create()};
    merge.lanes = region_of(&merge, TABLE_LANES);
    merge.events = region_of(&merge, TABLE_EVENTS);
    merge.heaps = region_of(&merge, TABLE_HEAPS);
    merge.sites = region_of(&merge, TABLE_SITES);
    merge.samples = region_of(&merge, TABLE_SAMPLES);
    struct ledger *ledger = merge.ledger;
    ledger->sizes.bounds[0] = ledger->lifetimes.bounds[0] = ledger->most_blocks = UINT64_MAX;
    ledger->is_sampled = merge.samples.capacity;
    merge_open(&merge);
    while (!*finished) merge_drain(&merge, 100), live_samples(&merge);
    while (merge_drain(&merge, 100)) {}
    const struct figures *figures = &ledger->heaps[2]->figures;
    if (ledger->is_sampled)
        printf("%lu live\n", live_samples(&merge));
    else
        printf("%lu live\n", figures->live_blocks);
}
