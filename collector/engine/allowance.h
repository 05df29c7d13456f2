/* An allowance is the memory that all ledgers together may take for one kind of record. Blocks and
 * sites each have their own, so that neither can starve the other. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

/* What each user has taken is counted in a small table. Users whose ids are equal modulo its size
 * count as one, which only makes their limit stricter. */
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

/* Returns false, with nothing taken, if the amount would not leave enough for others. */
bool allowance_take(struct allowance *allowance, struct share *share, size_t amount);
void allowance_return(struct allowance *allowance, struct share *share, size_t amount);
