#include "ages.h"

#include <stdlib.h>

#include "holdings.h"
#include "live_blocks.h"

static size_t record_size(const struct ages_query *query) {
    return sizeof(struct site_ages) + COUNT(query->period_ends, double) * sizeof(struct period);
}

static struct site_ages *answer_at(const struct ages_query *query, size_t index) {
    return (struct site_ages *)((char *)query->answer.items + index * record_size(query));
}

/* Counts a live block, if its site is one of those asked for. */
static void add_block(void *context, const struct live_block *block) {
    struct ages_query *query = context;
    if (block->slot >= SITE_SLOTS || !query->index_by_slot[block->slot] || !block->is_verified)
        return;
    struct site_ages *site = answer_at(query, query->index_by_slot[block->slot] - 1);
    double birth = (double)milliseconds(query->ledger, block->stamp);
    uint64_t blocks = block->count, bytes = block->count * block->size;
    if (!site->blocks || birth < site->first_birth) site->first_birth = birth;
    site->blocks += (double)blocks;
    site->bytes += (double)bytes;

    size_t period = COUNT_BELOW(query->period_ends, double, birth);
    if (period == COUNT(query->period_ends, double)) return;
    site->periods[period].bytes += (double)bytes;
    site->periods[period].byte_births += (double)bytes * birth;
}

static void add_lifetimes(struct site_ages *ages, const struct site *site) {
    ages->mean_lifetime = ages->longest_lifetime = ages->heap = -1;
    if (!site) return;
    ages->heap = (double)site->heap;
    ages->waits = sites_waits(site);
    const struct profile *freed = &site->profile;
    ages->mean_lifetime = (double)freed->lifetime.total / (double)(freed->blocks ?: 1);
    ages->longest_lifetime = (double)freed->lifetime.greatest;
}

bool ages_take(struct merge *merge, struct ages_query *query) {
    if (!merge->segment) return false;
    const uint32_t *slots = query->slots.items;
    size_t count = COUNT(query->slots, uint32_t);
    query->answer =
        (struct array){calloc(count + 1, record_size(query)), count * record_size(query)};
    query->index_by_slot = calloc(SITE_SLOTS, sizeof *query->index_by_slot);
    bool whole = query->answer.items && query->index_by_slot;
    for (uint32_t i = 0; whole && i < count; i++)
        if (slots[i] < SITE_SLOTS) query->index_by_slot[slots[i]] = i + 1;
    query->ledger = merge->ledger;
    whole = whole && live_blocks_visit(merge, add_block, query);
    for (uint32_t i = 0; whole && i < count; i++)
        add_lifetimes(answer_at(query, i), site_if_open(merge->ledger, slots[i]));
    free(query->index_by_slot);
    return whole;
}
