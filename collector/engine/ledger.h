/* Folds one process's events, in stamp order, into figures per heap and per site. */
#pragma once

#include "../layout.h"
#include "access_counts.h"
#include "profile.h"
#include "records.h"

enum { BUCKETS = 16, RECENT_NOTICES = 256, SITES_PER_PAGE = 64 };

/* Site 0 stands for "other" in every heap, so each heap gets a slot of its own for it. */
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
    /* While this equals the heap's, `peak_bytes` holds. Otherwise the site has not changed since
     * the latest peak, and its share is its live bytes. So a new peak touches no other site. */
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

/* Inclusive upper bounds, at most one between two powers of two; the last is UINT64_MAX. */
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

/* How whole the figures are. */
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

struct ledger {
    struct blocks blocks;
    struct heap *heaps[MAX_HEAPS];
    struct site *site_pages[SITE_SLOTS / SITES_PER_PAGE];
    /* No heap or page lies at or past these. */
    uint32_t heap_end, site_page_end;
    uint32_t site_page_count;
    struct histogram_scale sizes, lifetimes;
    uint64_t most_blocks;
    struct share site_share;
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

/* False if the event is malformed. */
bool ledger_apply(struct ledger *ledger, struct lane_memory *lane, const struct event *event);

/* Events up to `stamp` were lost: no block that old is called live any more. */
void ledger_mark_gap(struct ledger *ledger, uint64_t stamp);

/* Merges a block into a profile as if it were freed at that stamp and CPU. */
void ledger_profile_block(struct ledger *ledger, struct profile *profile, const struct block *block,
                          uint64_t stamp, uint32_t cpu);

/* Iterates over the sites that have allocated, from `*slot` = 0; NULL ends. */
struct site *ledger_next_site(struct ledger *ledger, uint32_t *slot);

/* Makes room for a site that no event may have told of. A refusal is noted, but not counted. */
bool ledger_admits(struct ledger *ledger, uint32_t site);

/* What a killed daemon held in a heap: no more is known of those blocks than their sum. */
void ledger_inherit(struct ledger *ledger, uint8_t heap, uint64_t blocks, uint64_t bytes);

/* From saved state, in this order. What is malformed or does not fit is counted as refused. */
void ledger_restore_heap(struct ledger *ledger, const struct heap *saved);
void ledger_restore_site(struct ledger *ledger, const struct site *saved);
void ledger_restore_block(struct ledger *ledger, const struct block *saved);
/* `size` is the live block's accesses. */
void ledger_restore_accesses(struct ledger *ledger, const struct block *saved);
