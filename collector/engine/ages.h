/* Describes how old the live blocks of a few sites are, which tells a leak from a working set. It
 * visits every live block or sample once, so it is asked for only now and then. */
#pragma once

#include "births.h"
#include "merge.h"
#include "waits.h"

/* engine/__init__.py decodes these two as arrays of doubles. Times are in milliseconds, and births
 * are counted from the process's start. */
struct period {
    double bytes, byte_births; /* the second is the sum of each block's size times its birth */
};

struct site_ages {
    double blocks, bytes, first_birth;
    double mean_lifetime, longest_lifetime; /* of its freed blocks; -1 if they are not known */
    double heap;                            /* -1 if it is not known */
    struct waits waits;
    struct period periods[];
};

struct ages_query {
    struct array slots; /* uint32_t */
    struct array
        period_ends;     /* double, rising. A block that is born after the last has no period. */
    struct array answer; /* a struct site_ages for each slot; the caller frees it */
    /* These two are private. The second has a slot's place in `slots` plus one, or 0. */
    const struct ledger *ledger;
    uint32_t *index_by_slot;
};

/* False if the segment was truncated, or there is no memory. The caller holds the lock. */
bool ages_take(struct merge *merge, struct ages_query *query);
