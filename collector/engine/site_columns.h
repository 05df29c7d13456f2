/* Turns a snapshot's sites into columns, which is the form in which Python holds them.
 *
 * There is a column for each word of `struct site_report`. Each is as narrow as its largest value
 * allows: 1, 2, 4 or 8 bytes for a site, or nothing at all if every value is zero. */
#pragma once

#include "births.h"
#include "site_store.h"
#include "snapshot.h"

/* engine/__init__.py names these words. */
struct site_report {
    struct site site;
    /* When its live blocks were allocated, in ms since the process's start: the mean by bytes, and
     * the earliest. */
    uint64_t mean_birth_ms, first_birth_ms;
};

enum { SITE_COLUMNS = sizeof(struct site_report) / sizeof(uint64_t) };

/* What is known of a site only after a pass over the live blocks. */
struct live_site {
    struct profile profile;
    struct births births;
};

struct site_columns {
    struct snapshot snapshot;
    struct live_site *live;
    uint32_t *live_by_slot; /* an index into `live`, or 0 */
    uint32_t slots;
    uint64_t origin, ms_per_tick;
    size_t rows;
    uint8_t widths[SITE_COLUMNS];
};

/* Takes the snapshot. The caller holds the lock. With an `end_stamp`, the live blocks give their
 * sites' births, and count in the profiles as if they were freed at that stamp, on `end_cpu` or, if
 * that is negative, on their own. It drains between shards of the table of blocks, so that the
 * process need not wait; a block that is freed meanwhile is left out of both. */
bool site_columns_take(struct site_columns *columns, struct merge *merge, uint64_t end_stamp,
                       int end_cpu);

/* These need no lock. The first sets `rows` and `widths`. The second fills buffers of those sizes.
 */
void site_columns_measure(struct site_columns *columns);
void site_columns_fill(const struct site_columns *columns, char *const buffers[SITE_COLUMNS]);

void site_columns_free(struct site_columns *columns);
