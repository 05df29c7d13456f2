#include "allowance.h"

#include <stdint.h>

/* A ledger must leave this part of its own size to the others, so that one huge process cannot
 * cost the small ones their figures. */
enum { LEFT_FOR_OTHERS = 8 };

struct allowance block_allowance = {.limit = SIZE_MAX}, site_allowance = {.limit = SIZE_MAX};

bool allowance_take(struct allowance *allowance, size_t *share, size_t amount) {
    size_t used = allowance->used;
    do {
        if (used + amount + *share / LEFT_FOR_OTHERS > allowance->limit) return false;
    } while (!atomic_compare_exchange_weak(&allowance->used, &used, used + amount));
    *share += amount;
    return true;
}

void allowance_return(struct allowance *allowance, size_t *share, size_t amount) {
    allowance->used -= amount;
    *share -= amount;
}
