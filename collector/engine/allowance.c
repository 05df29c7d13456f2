#include "allowance.h"

#include <stdint.h>

/* A ledger must leave this part of its own size to the others, so that one huge process cannot
 * cost the small ones their figures. */
enum { LEFT_FOR_OTHERS = 8 };
/* All of one user's ledgers together must leave this part of their size to other users. The daemon
 * shares out processes by the same rule, in storage/fair_shares.py. */
enum { LEFT_FOR_OTHER_USERS = 4 };

struct allowance block_allowance = {.limit = SIZE_MAX}, site_allowance = {.limit = SIZE_MAX};

bool allowance_take(struct allowance *allowance, struct share *share, size_t amount) {
    _Atomic size_t *of_user = &allowance->by_user[share->user % USER_ACCOUNTS];
    size_t left = share->taken / LEFT_FOR_OTHERS, used = allowance->used;
    if (share->user && *of_user / LEFT_FOR_OTHER_USERS > left)
        left = *of_user / LEFT_FOR_OTHER_USERS;
    do {
        if (used + amount + left > allowance->limit) return false;
    } while (!atomic_compare_exchange_weak(&allowance->used, &used, used + amount));
    share->taken += amount;
    if (share->user) *of_user += amount;
    return true;
}

void allowance_return(struct allowance *allowance, struct share *share, size_t amount) {
    allowance->used -= amount;
    share->taken -= amount;
    if (share->user) allowance->by_user[share->user % USER_ACCOUNTS] -= amount;
}
