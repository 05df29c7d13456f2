/* Leak and growth records: what was allocated since a baseline, and is unfreed at an instant.
 *
 * From a baseline's first reset on, each site's part is kept up as blocks come and go. A record
 * then costs as much as the sites that were touched, however many blocks are live. */
#pragma once

#include "../layout.h"
#include "array.h"

enum { MOST_RECORDS = 256, MOST_PARTS = 1 << 16, MOST_PARTS_IN_ONE = 1 << 14 };

struct part {
    uint64_t site, heap, blocks, bytes;
};

/* A sparse set, which is emptied in one step. */
struct parts {
    struct part *items;
    uint32_t count, room;
    uint32_t *positions; /* by the ledger's slots; right only if the item there agrees */
    bool out_of_memory;
};

struct record {
    uint64_t kind, stamp, baseline_stamp, site, is_whole, part_count;
    struct part parts[];
};

/* The latest ones. */
struct records {
    struct record *ring[MOST_RECORDS];
    uint64_t first, end, part_count;
};

/* `part` may be negative, modulo 2^64. */
void parts_add(struct parts *parts, struct part part);
void parts_destroy(struct parts *parts);

/* Takes the parts that hold something. */
void records_add(struct records *records, struct record heading, struct parts *parts);
void records_destroy(struct records *records);

/* One after another, oldest first: all, or the latest of each kind. False without memory. */
bool records_pack(const struct records *records, bool all, struct array *packed);
void records_unpack(struct records *records, struct array packed);
