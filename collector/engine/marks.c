/* Applies the two events with which a program marks a moment: one resets a baseline, and the other
 * asks for a leak or growth record. records.h says what those are. */
#include "holdings.h"

void hold_since_baselines(struct ledger *ledger, const struct block *block, uint64_t blocks,
                          uint64_t bytes) {
    struct part part = {site_at(ledger, block->site)->id, block->heap, blocks, bytes};
    for (int kind = 0; kind < RECORD_KINDS; kind++) {
        uint64_t baseline = ledger->account.baselines[kind];
        if (baseline && block->stamp > baseline) parts_add(&ledger->since_baselines[kind], part);
    }
}

static void make_record(struct ledger *ledger, enum record_kind kind, const struct event *event) {
    const struct account *account = &ledger->account;
    uint64_t baseline = account->baselines[kind];
    struct parts *parts = &ledger->since_baselines[kind];
    if (!baseline) {
        /* The baseline is still the process's start, so a site's part is all that it holds. */
        uint32_t slot = parts->count = 0;
        for (struct site *site; (site = sites_next_open(ledger, &slot));)
            if (site->figures.live_blocks)
                parts_add(parts, (struct part){site->id, site->heap, site->figures.live_blocks,
                                               site->figures.live_bytes});
    }
    /* The record is incomplete if, since its baseline, the agent skipped an allocation (the event
     * has a bit for that) or events were lost. So it is if the ledger ever had no room for a
     * block. */
    bool is_whole = !(event->value >> kind & 1) && !account->refused_blocks &&
                    !(account->has_gap && account->gap_stamp >= baseline);
    records_add(&ledger->records,
                (struct record){kind, event->stamp, baseline, event->site, is_whole, 0}, parts);
}

void apply_mark(struct ledger *ledger, const struct event *event) {
    for (enum record_kind kind = 0; kind < RECORD_KINDS; kind++) {
        if (!(event->address >> kind & 1)) continue;
        if (event->kind == EVENT_RECORD) {
            make_record(ledger, kind, event);
        } else {
            /* Use the newest stamp so far, not the event's own, so that no block already in the
             * table counts as allocated after the baseline. A baseline of 0 would mean that it was
             * never reset. */
            ledger->account.baselines[kind] = ledger->account.newest_stamp ?: 1;
            ledger->since_baselines[kind].count = 0;
        }
    }
}
