/* Stores the leak and growth records that a program asks for with __itt_heap_record.
 *
 * A record lists, site by site, the blocks that were allocated since a baseline and are still live.
 * The baseline is the start of the process until the program resets it with
 * __itt_heap_reset_detection. From the first reset on, the ledger keeps each site's part up to date
 * as blocks come and go (see marks.c). Making a record then takes time in proportion to the sites
 * that were touched, however many blocks are live. */
#pragma once

#include "../layout.h"
#include "containers/array.h"

/* The limits on the records kept, on the parts in all of them together, and on the parts in one. */
enum { MOST_RECORDS = 256, MOST_PARTS = 1 << 16, MOST_PARTS_IN_ONE = 1 << 14 };

/* One site's part of a record. */
struct part {
    uint64_t site, heap, blocks, bytes;
};

/* The parts of the sites that were touched since a baseline. It is a sparse set: `positions` gives
 * an index into `items` for each of the ledger's site slots, and is believed only if the item there
 * belongs to that slot. So setting `count` to 0 empties the set, with no need to clear
 * `positions`. */
struct parts {
    struct part *items;
    uint32_t count, room;
    uint32_t *positions;
    bool out_of_memory;
};

/* `site` is the caller that asked for the record. `is_whole` is 0 if allocations or frees since the
 * baseline may have been missed. */
struct record {
    uint64_t kind, stamp, baseline_stamp, site, is_whole, part_count;
    struct part parts[];
};

/* The latest records. Those numbered from `first` up to `end` are in the ring. */
struct records {
    struct record *ring[MOST_RECORDS];
    uint64_t first, end, part_count;
};

/* Adds blocks and bytes to a site's part. To subtract, pass them negated modulo 2^64. */
void parts_add(struct parts *parts, struct part part);
void parts_destroy(struct parts *parts);

/* Stores a record made of `heading` and a copy of the parts that hold a block. The oldest records
 * are dropped to stay within the limits. */
void records_add(struct records *records, struct record heading, struct parts *parts);
void records_destroy(struct records *records);

/* Writes records one after another, oldest first: all of them, or only the latest of each kind.
 * Returns false for lack of memory. */
bool records_pack(const struct records *records, bool all, struct array *packed);
/* Reads what records_pack wrote, and stops at the first malformed record. */
void records_unpack(struct records *records, struct array packed);
