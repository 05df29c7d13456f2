/* The blocks that a process has freed, but that a child which it forked earlier may still hold.
 *
 * A forked child's ledger starts empty, although its heap does not. A scan of the child must know
 * where the inherited blocks lie, since they may hold the only pointers to the child's own. They
 * are the parent's blocks that were live at the fork: those that still are, and those listed here.
 *
 * The list also has the addresses that the process freed without having allocated them. In a forked
 * child, those are the inherited blocks that it no longer holds. */
#pragma once

#include "blocks.h"
#include "containers/array.h"

/* reachability/ledger_blocks.py decodes this. For an inherited address, only `address` and
 * `freed_stamp` are set. */
struct departure {
    uint64_t address, size, allocated_stamp, freed_stamp;
};

struct departures {
    uint64_t fork_stamp;     /* of the latest fork; 0 before the first */
    struct departure *items; /* in the order in which they were freed */
    size_t count, capacity;
    bool is_incomplete; /* there was no memory for one */
    struct share share;
};

/* Only the daemon of `run` and `check` scans at exit, so no other keeps these lists. */
extern bool departures_are_kept __attribute__((visibility("hidden")));

void departures_add(struct departures *departures, const struct block *block, uint64_t stamp);
void departures_destroy(struct departures *departures);

/* Copies out every block of malloc that was live at some moment between two stamps. A block that
 * is still live gets the largest `freed_stamp`. False if that cannot be told. */
bool departures_live_between(const struct departures *departures, const struct blocks *live,
                             uint64_t first, uint64_t last, struct array *found);
