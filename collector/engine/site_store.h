/* Where a ledger keeps the figures of its sites.
 *
 * A compiler or an old service has hundreds of thousands of sites, and nearly all of them hold no
 * block. So a site has two forms. An *open* site is a `struct site`, which events update in place.
 * A *packed* site (packed_words.h) takes a tenth of that memory. From time to time a sweep packs
 * every site that holds nothing, and the site's next allocation opens it again. A site that holds a
 * block is always open, so a free never needs memory.
 *
 * Packed sites may fill only half of the allowance. Past that, a sweep adds their figures to their
 * heap's `other` site and forgets them, so that there is always room for a leak that starts late.
 */
#pragma once

#include "containers/packed_words.h"
#include "ledger.h"
#include "waits.h"

enum { SITE_WORDS = sizeof(struct site) / sizeof(uint64_t) };

/* An entry of the store is 0, the address of an open site, or that of a packed one with this bit.
 */
enum { ENTRY_IS_PACKED = 1 };

/* The site in a slot that is known to be open: one that a block or a heap refers to. */
static inline struct site *site_at(const struct ledger *ledger, uint32_t slot) {
    return (struct site *)ledger->sites.entries[slot];
}

/* NULL if the slot's site is packed or unknown. */
static inline struct site *site_if_open(const struct ledger *ledger, uint32_t slot) {
    uintptr_t entry = slot < ledger->sites.end ? ledger->sites.entries[slot] : 0;
    return entry & ENTRY_IS_PACKED ? NULL : (struct site *)entry;
}

/* Opens a slot's site, which is all zeros if it is new. NULL if there is no room. It may sweep, so
 * the caller must hold no pointer to a site that has no block. */
struct site *sites_open(struct ledger *ledger, uint32_t slot);

/* Keeps an open site open for good. Saved state could understate a site's blocks, and the site
 * would then be packed while a block still refers to it. */
void sites_pin(struct site *site);
bool sites_is_pinned(const struct site *site);

/* Only an open site has waits. They are neither packed nor saved. */
void sites_add_wait(struct site *site, uint64_t allocated_ms, uint64_t freed_ms);
struct waits sites_waits(const struct site *site);

/* Whether the allowance has room for a site's row in a report. A sampled process's segment has
 * sites that the ledger lacks, because none of their events arrived. */
bool sites_admit_row(struct ledger *ledger, uint32_t slot);

/* Packs the sites that hold nothing, if there are enough open ones for that to matter. */
void sites_tidy(struct ledger *ledger);

/* Iterates over the open sites that have allocated, and brings their shares of the peak up to
 * date. Start with `*slot` = 0; NULL is the end. */
struct site *sites_next_open(struct ledger *ledger, uint32_t *slot);

/* Copies every site that has allocated, packed, in the order of the slots. */
bool sites_copy(const struct ledger *ledger, struct array *copy);

/* Frees the packed records of a process that has ended, once they have been copied for its last
 * report. Returns how many bytes they had. */
size_t sites_drop_packed(struct site_store *store);

bool sites_create(struct site_store *store);
void sites_destroy(struct site_store *store);
