/* Adds up a sampled process's live samples by site. It reads them from the agent's table in the
 * segment, while the target goes on changing that table. */
#include "sample_scan.h"

#include <stdlib.h>

#include "guard.h"
#include "site_store.h"

struct scan {
    struct merge *merge;
    bool with_totals;
    block_visitor *visit;
    void *context;
    /* Indexed by the ledger's site slots, not by site ids, so that each heap has its own site 0. */
    struct sampled_site *by_slot;
    size_t slots;
    uint64_t detached_until;
    bool out_of_memory;
};

/* The sums of a site, or NULL for lack of memory. An id that is out of range counts as site 0
 * ("other") of its heap. */
static struct sampled_site *entry_for(struct scan *scan, uint32_t site, uint8_t heap) {
    if (site >= MAX_SITES) site = 0;
    size_t slot = site_slot(site, heap);
    if (slot >= scan->slots) {
        size_t slots = slot + slot / 4 + 1;
        struct sampled_site *larger = realloc(scan->by_slot, slots * sizeof *larger);
        scan->out_of_memory |= !larger;
        if (!larger) return NULL;
        scan->by_slot = larger;
        while (scan->slots < slots) larger[scan->slots++] = (struct sampled_site){0};
    }
    scan->by_slot[slot].id = site;
    scan->by_slot[slot].heap = heap;
    return &scan->by_slot[slot];
}

static void add_sample(void *context, const struct live_block *block) {
    uint32_t site = block->slot < MAX_HEAPS ? 0 : block->slot - MAX_HEAPS;
    struct sampled_site *entry = entry_for(context, site, block->heap);
    if (!entry) return;
    uint64_t *held = block->is_verified ? entry->live : entry->unverified;
    held[SAMPLED_BLOCKS] += block->count;
    held[SAMPLED_BYTES] += block->size * block->count;
    if (block->is_verified) births_add(&entry->births, block->stamp, block->size * block->count);
}

/* Visits one record of the table, if it holds a live sample.
 *
 * The agent may empty and reuse the record while we read it. It raises the record's version when it
 * empties it, so the fields belong together if the version is the same before and after. If it is
 * not, the block has been freed, and is left out. The acquire loads pair with the release stores
 * that fill in the record, in agent/heap/samples.c. */
static void visit_record(struct scan *scan, struct sample_record *record) {
    union sample_state before = {load_acquire(&record->state)};
    if (before.phase != SAMPLE_LIVE) return;
    uint32_t site = load_acquire(&record->site);
    struct live_block block = {
        .address = load_acquire(&record->address),
        .size = load_acquire(&record->size),
        .stamp = load_acquire(&record->stamp),
        .count = load_acquire(&record->count),
        .slot = site_slot(site < MAX_SITES ? site : 0, before.heap),
        .heap = before.heap,
    };
    block.is_verified = block.stamp > scan->detached_until;
    union sample_state after = {load_relaxed(&record->state)};
    if (after.version == before.version) scan->visit(scan->context, &block);
}

/* A site that holds nothing counts under `other` if the allowance has no room for it. */
static void add_totals(struct scan *scan, uint32_t site, uint8_t heap, _Atomic uint64_t *totals) {
    if (!load_relaxed(&totals[SAMPLED_BLOCKS])) return;
    uint32_t slot = site_slot(site, heap);
    bool has_samples = slot < scan->slots && scan->by_slot[slot].id;
    if (!has_samples && !sites_admit_row(scan->merge->ledger, slot)) site = 0;
    struct sampled_site *entry = entry_for(scan, site, heap);
    for (int i = 0; entry && i < SAMPLED_TOTALS; i++)
        entry->allocated[i] += load_relaxed(&totals[i]);
}

/* The totals of what sites have allocated are read after the live samples. Totals only rise, so no
 * site can then seem to hold more than it has ever allocated. */
static void add_up(void *argument) {
    struct scan *scan = argument;
    struct merge *merge = scan->merge;
    scan->detached_until = load_relaxed(&header_of(merge)->detachments.last_stamp);
    for (uint32_t id = 1, end = records_in(merge, TABLE_SAMPLES, &merge->samples); id < end; id++)
        visit_record(scan, record_at(merge, &merge->samples, id));
    if (!scan->with_totals) return;
    for (uint32_t id = 0, end = records_in(merge, TABLE_HEAPS, &merge->heaps); id < end; id++) {
        struct heap_record *heap = record_at(merge, &merge->heaps, id);
        add_totals(scan, 0, (uint8_t)id, heap->other_totals);
    }
    for (uint32_t id = 1, end = records_in(merge, TABLE_SITES, &merge->sites); id < end; id++) {
        struct site_record *site = record_at(merge, &merge->sites, id);
        /* Pairs with the release in the agent's count_allocated: the record is filled in. */
        if (load_acquire(&site->totals[SAMPLED_BLOCKS]))
            add_totals(scan, id, (uint8_t)site->heap, site->totals);
    }
}

static uint64_t held_bytes(const struct sampled_site *site) {
    return site->live[SAMPLED_BYTES] + site->unverified[SAMPLED_BYTES];
}

/* Whether the site holds samples, although the allowance has no room for it. */
static bool is_extra(const struct scan *scan, uint32_t slot) {
    return held_bytes(&scan->by_slot[slot]) && !sites_admit_row(scan->merge->ledger, slot);
}

static int largest_first(const void *one, const void *other) {
    uint64_t a = *(const uint64_t *)one, b = *(const uint64_t *)other;
    return (a < b) - (a > b);
}

static void move_to_other(struct scan *scan, struct sampled_site *site) {
    struct sampled_site *other = &scan->by_slot[site_slot(0, (uint8_t)site->heap)];
    other->heap = site->heap;
    for (int i = 0; i < SAMPLED_TOTALS; i++) {
        other->live[i] += site->live[i];
        other->unverified[i] += site->unverified[i];
        other->allocated[i] += site->allocated[i];
    }
    births_merge(&other->births, &site->births);
    *site = (struct sampled_site){0};
}

/* The largest of the extra sites keep their rows, so that a leak has a stack even in a daemon that
 * is short of memory. Rows for all of them would take a report past the limit. */
static bool limit_extra_sites(struct scan *scan) {
    enum { MOST_EXTRA_SITES = 4096 };
    if (scan->slots <= MOST_EXTRA_SITES) return true;
    uint64_t *sizes = malloc(scan->slots * sizeof *sizes);
    if (!sizes) return false;
    size_t count = 0;
    for (uint32_t slot = 0; slot < scan->slots; slot++)
        if (is_extra(scan, slot)) sizes[count++] = held_bytes(&scan->by_slot[slot]);
    if (count > MOST_EXTRA_SITES) {
        qsort(sizes, count, sizeof *sizes, largest_first);
        for (uint32_t slot = 0; slot < scan->slots; slot++)
            if (held_bytes(&scan->by_slot[slot]) <= sizes[MOST_EXTRA_SITES] && is_extra(scan, slot))
                move_to_other(scan, &scan->by_slot[slot]);
    }
    free(sizes);
    return true;
}

bool visit_samples(struct merge *merge, block_visitor *visit, void *context) {
    return guarded(add_up, &(struct scan){.merge = merge, .visit = visit, .context = context});
}

bool scan_samples(struct merge *merge, bool with_totals, struct array *sites) {
    struct scan scan = {
        .merge = merge, .with_totals = with_totals, .visit = add_sample, .context = &scan};
    bool whole =
        merge->segment && guarded(add_up, &scan) && !scan.out_of_memory && limit_extra_sites(&scan);
    size_t count = 0;
    for (size_t slot = 0; slot < scan.slots; slot++) {
        struct sampled_site *site = &scan.by_slot[slot];
        if (!site->live[SAMPLED_BLOCKS] && !site->unverified[SAMPLED_BLOCKS] &&
            !site->allocated[SAMPLED_BLOCKS])
            continue;
        births_in_ms(&site->births, merge->ledger->origin, merge->ledger->ms_per_tick,
                     &site->mean_birth_ms, &site->first_birth_ms);
        scan.by_slot[count++] = *site;
    }
    *sites = (struct array){scan.by_slot, count * sizeof *scan.by_slot};
    return whole;
}
