/* The memory that all ledgers together may take for what grows. Blocks and sites each have their
 * own, so that neither starves the other. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

struct allowance {
    _Atomic size_t limit, used;
};

/* In bytes, and in sites. */
extern struct allowance block_allowance, site_allowance;

/* `share` is what one ledger has taken. */
bool allowance_take(struct allowance *allowance, size_t *share, size_t amount);
void allowance_return(struct allowance *allowance, size_t *share, size_t amount);
