/* Finds a site from the hash of its stack with one cache miss, where following the stack down the
 * call tree would take several.
 *
 * It is only a cache: the call tree has every site. So threads may overwrite each other's entries,
 * and when the table grows it simply starts empty. That is why it needs no lock. */
#pragma once

#include "../../layout.h"
#include "../arena.h"

/* The top bits of a key choose a bucket, which is one cache line. An entry holds the key's low 44
 * bits above the site's id. With the 13 or more bits that choose the bucket in a process of 100,000
 * sites, mistaking any one stack for another has odds of less than 1 in 10 million. */
enum { SITE_CACHE_WAYS = 8, SITE_CACHE_ID_BITS = 20, SITE_CACHE_BUCKET_BYTES = 64 };
_Static_assert(MAX_SITES <= 1 << SITE_CACHE_ID_BITS, "an entry holds any site's id");

struct site_cache {
    /* The address of the first bucket, plus the number of bits that choose a bucket. 0 at first. */
    _Atomic uintptr_t table;
    _Atomic unsigned planned_bits; /* so that only one thread makes each larger table */
};

INLINE _Atomic uint64_t *site_cache_bucket(struct site_cache *cache, uint64_t key) {
    /* Pairs with the exchange in site_cache.c's grow: the table is mapped. */
    uintptr_t table = load_acquire(&cache->table), bits = table % SITE_CACHE_BUCKET_BYTES;
    return table ? (_Atomic uint64_t *)(table - bits) + (key >> (64 - bits)) * SITE_CACHE_WAYS
                 : NULL;
}

/* The site, or 0. */
INLINE uint32_t site_cache_find(struct site_cache *cache, uint64_t key) {
    _Atomic uint64_t *bucket = site_cache_bucket(cache, key);
    for (int way = 0; bucket && way < SITE_CACHE_WAYS; way++) {
        /* Pairs with the store in site_cache_add: the site's record is filled in. */
        uint64_t rest = load_acquire(&bucket[way]) ^ key << SITE_CACHE_ID_BITS;
        if (rest < 1 << SITE_CACHE_ID_BITS) return (uint32_t)rest;
    }
    return 0;
}

void site_cache_add(struct site_cache *cache, struct arena *arena, uint64_t key, uint32_t site);
