#include "site_cache.h"

/* Each table is four times as large as the last, from 8 KiB to 8 MiB. */
enum { FIRST_BITS = 7, BITS_PER_GROWTH = 2, LAST_BITS = 17 };

/* Sites are numbered in order, so a site's id tells how many there are. The table is replaced when
 * they would fill half of it. The old one stays mapped, since other threads may be reading it. */
static void grow(struct site_cache *cache, struct arena *arena, uint32_t site) {
    unsigned planned = load_relaxed(&cache->planned_bits);
    if (planned == LAST_BITS || (planned && site < (uint64_t)SITE_CACHE_WAYS / 2 << planned))
        return;
    unsigned bits = planned ? planned + BITS_PER_GROWTH : FIRST_BITS;
    if (!atomic_compare_exchange_strong(&cache->planned_bits, &planned, bits)) return;
    void *memory = arena_take(arena, (((size_t)1 << bits) + 1) * SITE_CACHE_BUCKET_BYTES);
    if (memory)
        atomic_exchange(&cache->table, round_up((uintptr_t)memory, SITE_CACHE_BUCKET_BYTES) + bits);
}

void site_cache_add(struct site_cache *cache, struct arena *arena, uint64_t key, uint32_t site) {
    grow(cache, arena, site);
    _Atomic uint64_t *bucket = site_cache_bucket(cache, key);
    if (!bucket) return;
    unsigned way = 0;
    while (way < SITE_CACHE_WAYS && load_relaxed(&bucket[way])) way++;
    if (way == SITE_CACHE_WAYS) way = key % SITE_CACHE_WAYS;
    /* Pairs with the load in site_cache_find. */
    store_release(&bucket[way], key << SITE_CACHE_ID_BITS | site);
}
