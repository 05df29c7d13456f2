#include "site_store.h"

#include "holdings.h"

_Static_assert((int)SITE_WORDS <= (int)MOST_PACKED_WORDS, "a site must fit in a packed record");

struct open_site {
    struct site site;
    struct waits waits;
    bool is_pinned;
};

enum {
    /* What the allowance is charged for a site in either form: its packed record, and its rows in
     * the snapshots that the daemon takes for itself. An open site costs its structure as well. */
    KNOWN_SITE_BYTES = 256,
    OPEN_SITE_BYTES = sizeof(struct open_site) + 16,
    /* So many sites are opened between two sweeps, at least. It trades memory against the time
     * spent in packing sites that are soon needed again. */
    OPENS_BETWEEN_SWEEPS = 16384,
    FEWEST_TO_TIDY = 256,
    FIRST_SLOTS = 2 * MAX_HEAPS,
};

/* A packed site with no record: it is known, and all of its figures are zero. */
static const uintptr_t BLANK = ENTRY_IS_PACKED;

static uint8_t *record_of(uintptr_t entry) { return (uint8_t *)(entry - ENTRY_IS_PACKED); }

bool sites_create(struct site_store *store) {
    store->entries = calloc(FIRST_SLOTS, sizeof *store->entries);
    store->end = store->entries ? FIRST_SLOTS : 0;
    store->sweep_at = OPENS_BETWEEN_SWEEPS;
    return store->entries;
}

void sites_destroy(struct site_store *store) {
    for (uint32_t slot = 0; slot < store->end; slot++)
        free((void *)(store->entries[slot] & ~(uintptr_t)ENTRY_IS_PACKED));
    free(store->entries);
    allowance_return(&site_allowance, &store->share, store->share.taken);
}

size_t sites_drop_packed(struct site_store *store) {
    for (uint32_t slot = MAX_HEAPS; slot < store->end; slot++)
        if (store->entries[slot] & ENTRY_IS_PACKED) {
            free(record_of(store->entries[slot]));
            store->entries[slot] = BLANK;
        }
    size_t dropped = store->packed_bytes;
    store->packed_bytes = 0;
    return dropped;
}

static bool is_half_used(void) { return site_allowance.used > site_allowance.limit / 2; }

static void add_spread(struct spread *sum, const struct spread *part, bool is_first) {
    sum->total += part->total;
    if (is_first || part->least < sum->least) sum->least = part->least;
    if (part->greatest > sum->greatest) sum->greatest = part->greatest;
}

static void add_to_other(struct ledger *ledger, struct site *site) {
    struct heap *heap = ledger->heaps[site->heap];
    struct site *other = site_at(ledger, site_slot(0, (uint8_t)site->heap));
    settle_peak_share(site, heap);
    settle_peak_share(other, heap);
    other->heap = site->heap;
    record_word *sums = (record_word *)&other->figures, *parts = (record_word *)&site->figures;
    for (size_t i = 0; i < sizeof site->figures / sizeof *sums; i++) sums[i] += parts[i];

    struct profile *sum = &other->profile, *part = &site->profile;
    add_spread(&sum->size, &part->size, !sum->blocks);
    add_spread(&sum->lifetime, &part->lifetime, !sum->blocks);
    add_spread(&sum->accesses, &part->accesses, !sum->blocks);
    add_spread(&sum->density, &part->density, !sum->blocks);
    add_spread(&sum->lifetime_density, &part->lifetime_density, !sum->blocks);
    sum->migrations += part->migrations;
    sum->blocks += part->blocks;
}

static void forget(struct ledger *ledger, uint32_t slot) {
    struct site_store *store = &ledger->sites;
    uint8_t *record = record_of(store->entries[slot]);
    if (record) {
        struct site site;
        unpack_words(&site, SITE_WORDS, record);
        add_to_other(ledger, &site);
        store->packed_bytes -= packed_size(record);
        free(record);
    }
    store->entries[slot] = 0;
    ledger->account.refused_sites++;
    allowance_return(&site_allowance, &store->share, KNOWN_SITE_BYTES);
}

static void pack_if_empty(struct site_store *store, uint32_t slot, struct site *site) {
    if (site->figures.live_blocks + site->figures.unverified_blocks || sites_is_pinned(site))
        return;
    uint8_t packed[LONGEST_PACKED], *record = NULL;
    if (site->figures.allocations) {
        size_t size = pack_words(packed, site, SITE_WORDS);
        if (!(record = malloc(size))) return;
        memcpy(record, packed, size);
        store->packed_bytes += size;
    }
    store->entries[slot] = (uintptr_t)record + ENTRY_IS_PACKED;
    free(site);
    store->open_count--;
    allowance_return(&site_allowance, &store->share, OPEN_SITE_BYTES);
}

static void sweep(struct ledger *ledger) {
    struct site_store *store = &ledger->sites;
    for (uint32_t slot = MAX_HEAPS; slot < store->end; slot++) {
        struct site *site = site_if_open(ledger, slot);
        if (site) pack_if_empty(store, slot, site);
    }
    /* The lowest slots are the oldest sites. */
    for (uint32_t slot = MAX_HEAPS; slot < store->end && is_half_used(); slot++)
        if (store->entries[slot] & ENTRY_IS_PACKED) forget(ledger, slot);
    store->sweep_at = store->open_count + store->open_count / 2 + OPENS_BETWEEN_SWEEPS;
    store->swept_at_event = ledger->account.events;
    store->open_after_sweep = store->open_count;
}

void sites_tidy(struct ledger *ledger) {
    struct site_store *store = &ledger->sites;
    bool has_changed = store->swept_at_event != ledger->account.events;
    /* A busy process is swept anyway, and would only have to open its sites again. */
    bool is_busy = store->was_swept_by_events;
    store->was_swept_by_events = false;
    if (has_changed && !is_busy && (store->open_count >= FEWEST_TO_TIDY || is_half_used()))
        sweep(ledger);
}

static bool extend_to(struct site_store *store, uint32_t slot) {
    if (slot < store->end) return true;
    uint32_t end = slot + slot / 2 < SITE_SLOTS ? slot + slot / 2 : SITE_SLOTS;
    size_t added = (end - store->end) * sizeof *store->entries;
    if (!allowance_take(&site_allowance, &store->share, added)) return false;
    uintptr_t *entries = realloc(store->entries, end * sizeof *entries);
    if (!entries) {
        allowance_return(&site_allowance, &store->share, added);
        return false;
    }
    memset(entries + store->end, 0, added);
    store->entries = entries;
    store->end = end;
    return true;
}

static struct site *try_to_open(struct site_store *store, uint32_t slot) {
    if (!extend_to(store, slot)) return NULL;
    uintptr_t entry = store->entries[slot];
    /* The heaps' `other` sites are outside the allowance, since they take what it refuses. */
    size_t cost = slot < MAX_HEAPS ? 0 : OPEN_SITE_BYTES + (entry ? 0 : KNOWN_SITE_BYTES);
    if (cost && !allowance_take(&site_allowance, &store->share, cost)) return NULL;
    struct open_site *opened = malloc(sizeof *opened);
    if (!opened) {
        allowance_return(&site_allowance, &store->share, cost);
        return NULL;
    }
    opened->is_pinned = false;
    opened->waits = (struct waits){0};
    if (entry > BLANK) {
        unpack_words(&opened->site, SITE_WORDS, record_of(entry));
        store->packed_bytes -= packed_size(record_of(entry));
        free(record_of(entry));
    } else {
        opened->site = (struct site){0};
    }
    store->entries[slot] = (uintptr_t)opened;
    store->open_count++;
    return &opened->site;
}

/* A sweep visits every slot, so a ledger that is full must not make one for each refused event. */
static bool is_sweep_worthwhile(const struct ledger *ledger) {
    const struct site_store *store = &ledger->sites;
    uint64_t events = ledger->account.events - store->swept_at_event;
    return events > store->end / 1024 + store->open_after_sweep / 16;
}

struct site *sites_open(struct ledger *ledger, uint32_t slot) {
    struct site *site = site_if_open(ledger, slot);
    if (site) return site;
    if (ledger->sites.open_count >= ledger->sites.sweep_at) {
        sweep(ledger);
        ledger->sites.was_swept_by_events = true;
    }
    if ((site = try_to_open(&ledger->sites, slot)) || !is_sweep_worthwhile(ledger)) return site;
    sweep(ledger);
    return try_to_open(&ledger->sites, slot);
}

void sites_pin(struct site *site) { ((struct open_site *)site)->is_pinned = true; }

bool sites_is_pinned(const struct site *site) {
    return ((const struct open_site *)site)->is_pinned;
}

void sites_add_wait(struct site *site, uint64_t allocated_ms, uint64_t freed_ms) {
    waits_add(&((struct open_site *)site)->waits, allocated_ms, freed_ms, site->figures.live_bytes);
}

struct waits sites_waits(const struct site *site) {
    return ((const struct open_site *)site)->waits;
}

bool sites_admit_row(struct ledger *ledger, uint32_t slot) {
    struct site_store *store = &ledger->sites;
    if (slot < MAX_HEAPS || (slot < store->end && store->entries[slot])) return true;
    if (slot < SITE_SLOTS && !is_half_used() && extend_to(store, slot) &&
        allowance_take(&site_allowance, &store->share, KNOWN_SITE_BYTES)) {
        store->entries[slot] = BLANK;
        return true;
    }
    /* Every report asks again, so the refusal is noted and not counted. */
    if (!ledger->account.refused_sites) ledger->account.refused_sites = 1;
    return false;
}

struct site *sites_next_open(struct ledger *ledger, uint32_t *slot) {
    while (*slot < ledger->sites.end) {
        struct site *site = site_if_open(ledger, (*slot)++);
        if (!site || !site->figures.allocations) continue;
        settle_peak_share(site, ledger->heaps[site->heap]);
        return site;
    }
    return NULL;
}

bool sites_copy(const struct ledger *ledger, struct array *copy) {
    const struct site_store *store = &ledger->sites;
    size_t room = store->packed_bytes + LONGEST_PACKED;
    if (!array_reserve(copy, room)) return false;
    for (uint32_t slot = 0; slot < store->end; slot++) {
        if (room - copy->bytes < LONGEST_PACKED) {
            void *larger = realloc(copy->items, room += room / 4 + LONGEST_PACKED);
            if (!larger) return false;
            copy->items = larger;
        }
        uintptr_t entry = store->entries[slot];
        const struct site *site = site_if_open(ledger, slot);
        if (site && site->figures.allocations)
            copy->bytes += pack_words((uint8_t *)copy->items + copy->bytes, site, SITE_WORDS);
        else if (!site && entry > BLANK)
            array_append(copy, record_of(entry), packed_size(record_of(entry)));
    }
    return true;
}
