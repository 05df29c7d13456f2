/* The memory that all ledgers together may take for what grows. Blocks and sites each have their
 * own, so that neither starves the other. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

/* Users whose ids are equal modulo this merely count as one. */
enum { USER_ACCOUNTS = 1021 };

struct allowance {
    _Atomic size_t limit, used, by_user[USER_ACCOUNTS];
};

/* What one ledger has taken. */
struct share {
    size_t taken;
    unsigned user; /* 0 for root and the daemon's own, who need leave nothing to other users */
};

/* Both are in bytes. */
extern struct allowance block_allowance, site_allowance;

bool allowance_take(struct allowance *allowance, struct share *share, size_t amount);
void allowance_return(struct allowance *allowance, struct share *share, size_t amount);
