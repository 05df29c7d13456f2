/* A sorted set of address ranges that do not overlap. Only one thread at a time may use it.
 *
 * It is a treap: a search tree in which each node also has a pseudo-random priority, and lies above
 * all nodes of lower priority. That keeps it balanced with very little code. */
#pragma once

#include "../../layout.h"
#include "../base.h"

/* What a range is used for. layout.h lists the kinds and the flags. */
struct range_use {
    uint32_t site;
    uint16_t kind, flags;
};

struct range {
    uintptr_t start, end;
    struct range_use use;
    uint64_t stamp; /* of a RANGE_HANDLE: when its thread was claimed */
    struct range *lower, *higher;
    /* Its copy in the segment. A node keeps its record when it is used again. */
    struct range_record *record;
    uint32_t version;
};

/* The lowest range that ends after this address, or NULL. */
struct range *tree_find(struct range *root, uintptr_t address);

/* A range that is in the tree may shrink, or grow into free addresses, since that keeps the order.
 */
void tree_insert(struct range **root, struct range *range);
void tree_remove(struct range **root, struct range *range);
