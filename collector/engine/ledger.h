/* A ledger holds all that is known of one process's heaps. It applies the process's events in the
 * order of their stamps, and keeps the live blocks and the figures of each heap and each site. */
#pragma once

#include "../layout.h"
#include "access_counts.h"
#include "departures.h"
#include "profile.h"
#include "records.h"

enum { BUCKETS = 16, RECENT_NOTICES = 256 };

/* A slot is a site's number within the ledger. The agent's site 0, called `other`, takes the blocks
 * that have no stack. Every heap needs its own, so the first slots are those, one for each heap. */
enum { SITE_SLOTS = MAX_HEAPS + MAX_SITES };

enum anomaly { UNTRACKED_FREE, MISMATCHED_FREE, DUPLICATE_ALLOCATION, ANOMALIES };

/* engine/__init__.py decodes this, `site`, `heap` and `account` as arrays of 64-bit words. */
struct figures {
    uint64_t allocations, allocated_bytes, frees;
    uint64_t live_blocks, live_bytes;
    uint64_t unverified_blocks, unverified_bytes;
    /* For a site: its live bytes at the moment of its heap's peak. */
    uint64_t peak_bytes;
    uint64_t temporary_allocations;
    uint64_t anomalies[ANOMALIES];
    uint64_t sizes[BUCKETS], lifetimes[BUCKETS];
};

struct site {
    uint64_t id, heap;
    /* A heap counts its peaks. While this number equals the heap's, `peak_bytes` is up to date.
     * Otherwise the site has not changed since the latest peak, so its share of that peak is its
     * live bytes. This way a new peak need not touch every site. */
    uint64_t peak_number;
    struct figures figures;
    struct profile profile; /* of its freed blocks */
};

struct heap {
    uint64_t id, peak_number;
    uint64_t unmatched_frees_before_gap;
    uint64_t lifetime_ticks[2]; /* low and high half */
    uint64_t example_sites[ANOMALIES];
    struct figures figures;
};

/* A histogram's inclusive upper bounds. There is at most one between two powers of two; the last is
 * UINT64_MAX. */
struct histogram_scale {
    uint64_t bounds[BUCKETS];
    uint8_t first_by_bit_length[65];
};

/* What the ledger remembers of each lane. */
struct lane_memory {
    uint64_t last_allocated, untracked_move;
    uint16_t id;
    uint8_t last_heap;
};

/* Counts what the ledger saw and what it missed, which says how complete its figures are. */
struct account {
    uint64_t events, lost_events, refused_blocks, refused_sites;
    uint64_t resumed; /* an earlier daemon took the first events, and left no state */
    uint64_t has_gap;
    /* Blocks stamped at or before this may have been freed unseen. */
    uint64_t gap_stamp;
    uint64_t newest_stamp;
    uint64_t refused_accesses, detachments;
    uint64_t baselines[RECORD_KINDS]; /* stamps; 0 until one is first reset */
};

/* Holds the sites, each either open or packed. site_store.h explains how. */
struct site_store {
    uintptr_t *entries; /* by slot */
    uint32_t end;       /* of the slots that have an entry */
    uint32_t open_count, open_after_sweep;
    uint32_t sweep_at; /* the open count at which the next sweep is due */
    uint64_t swept_at_event;
    bool was_swept_by_events; /* since the last call of sites_tidy */
    size_t packed_bytes;
    struct share share;
};

struct ledger {
    struct blocks blocks;
    struct heap *heaps[MAX_HEAPS];
    uint32_t heap_end; /* no heap has this id or a higher one */
    struct site_store sites;
    struct histogram_scale sizes, lifetimes;
    uint64_t most_blocks;
    /* The events are of samples, each of which stands for several blocks. */
    bool is_sampled;
    struct account account;
    /* The stamp of the process's start, and milliseconds a tick times 2^64. */
    uint64_t origin, ms_per_tick;
    /* From here on some allocations were not recorded; 0 if all were. */
    uint64_t first_skip_stamp;

    struct parts since_baselines[RECORD_KINDS];
    struct records records;
    struct access_counts accesses;
    struct departures departures;

    /* The latest counter and module events. */
    struct event notices[RECENT_NOTICES];
    uint64_t notice_count;
};

static inline uint32_t site_slot(uint32_t site, uint8_t heap) {
    return site ? MAX_HEAPS + site : heap;
}

void scale_prepare(struct histogram_scale *scale);
struct ledger *ledger_create(void);
void ledger_destroy(struct ledger *ledger);

/* Applies one event. Returns false if it is malformed. */
bool ledger_apply(struct ledger *ledger, struct lane_memory *lane, const struct event *event);

/* Notes that events up to `stamp` were lost. Every block that old becomes unverified. */
void ledger_mark_gap(struct ledger *ledger, uint64_t stamp);

/* Merges a block into a profile as if it were freed at that stamp and CPU. */
void ledger_profile_block(struct ledger *ledger, struct profile *profile, const struct block *block,
                          uint64_t stamp, uint32_t cpu);

/* Takes over the blocks that a killed daemon knew in a heap. Only their sum survived it. */
void ledger_inherit(struct ledger *ledger, uint8_t heap, uint64_t blocks, uint64_t bytes);

/* These restore saved state, and must be called in this order. What is malformed or does not fit is
 * counted as refused. */
void ledger_restore_heap(struct ledger *ledger, const struct heap *saved);
void ledger_restore_site(struct ledger *ledger, const struct site *saved);
void ledger_restore_block(struct ledger *ledger, const struct block *saved);
/* Here the block's `size` field holds its count of accesses. */
void ledger_restore_accesses(struct ledger *ledger, const struct block *saved);
