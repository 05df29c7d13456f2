/* Counts accesses by address and adds them up by block, as access_counts.h describes. */
#include "access_counts.h"

#include <stdlib.h>

#include "allowance.h"

enum { GRAIN = 4, PAGE_GRAINS = 256, PAGE_BYTES = PAGE_GRAINS * sizeof(uint64_t) };

/* Creates the tables on first use, since few programs report accesses. */
static bool prepare(struct access_counts *counts) {
    if (counts->in_use) return true;
    if (blocks_create(&counts->pages) && blocks_create(&counts->corrections))
        return counts->in_use = true;
    access_counts_destroy(counts);
    return false;
}

static struct block *entry_of(struct blocks *table, uint8_t heap, uint64_t key) {
    struct block *entry = shard_find(shard_of(table, key), heap, key);
    return entry->address ? entry : NULL;
}

static struct block *add_entry(struct blocks *table, uint8_t heap, uint64_t key) {
    struct shard *shard = shard_of(table, key);
    if (shard->count >= shard->grow_at && !shard_make_room(table, shard)) return NULL;
    struct block *entry = shard_find(shard, heap, key);
    *entry = (struct block){.address = key, .heap = heap};
    shard->count++;
    table->count++;
    return entry;
}

/* Keys start at 1, because the table takes an address of 0 for an empty slot. */
static uint64_t page_key(uint64_t grain) { return grain / PAGE_GRAINS + 1; }

static struct block *add_page(struct blocks *pages, uint64_t key) {
    if (!allowance_take(&block_allowance, &pages->share, PAGE_BYTES)) return NULL;
    uint64_t *counters = calloc(1, PAGE_BYTES);
    struct block *page = counters ? add_entry(pages, 0, key) : NULL;
    if (page)
        page->stamp = (uintptr_t)counters;
    else
        free(counters);
    return page;
}

bool access_counts_add(struct access_counts *counts, uint64_t address, uint64_t accesses) {
    if (!prepare(counts)) return false;
    uint64_t grain = address / GRAIN, key = page_key(grain);
    struct block *page = entry_of(&counts->pages, 0, key) ?: add_page(&counts->pages, key);
    if (!page) return false;
    page->size += accesses;
    ((uint64_t *)page->stamp)[grain % PAGE_GRAINS] += accesses;
    return true;
}

/* The sum of those of a page's counters whose grains are from `first` to `last`, inclusive. */
static uint64_t sum_in(const struct block *page, uint64_t first, uint64_t last) {
    if (!page || !page->address) return 0;
    uint64_t start = (page->address - 1) * PAGE_GRAINS, end = start + PAGE_GRAINS - 1, sum = 0;
    if (first <= start && last >= end) return page->size;
    for (uint64_t grain = first > start ? first : start; grain <= last && grain <= end; grain++)
        sum += ((const uint64_t *)page->stamp)[grain - start];
    return sum;
}

/* The sum over a block's grains. It looks up each page that the block covers, or goes through all
 * existing pages if those are fewer, so that a huge block takes no longer than that. */
static uint64_t sum_over(struct blocks *pages, const struct block *block) {
    uint64_t last_byte, sum = 0;
    if (!pages->count || !block->size) return 0;
    if (__builtin_add_overflow(block->address, block->size - 1, &last_byte)) last_byte = UINT64_MAX;
    uint64_t first = block->address / GRAIN, last = last_byte / GRAIN;
    if (page_key(last) - page_key(first) <= pages->count) {
        for (uint64_t key = page_key(first); key <= page_key(last); key++)
            sum += sum_in(entry_of(pages, 0, key), first, last);
        return sum;
    }
    for (const struct shard *shard = pages->shards; shard < pages->shards + SHARDS; shard++)
        for (uint32_t slot = 0; slot < shard->capacity; slot++)
            sum += sum_in(&shard->slots[slot], first, last);
    return sum;
}

bool access_counts_credit(struct access_counts *counts, const struct block *block,
                          uint64_t accesses) {
    if (!accesses) return true;
    if (!prepare(counts)) return false;
    struct block *correction = entry_of(&counts->corrections, block->heap, block->address)
                                   ?: add_entry(&counts->corrections, block->heap, block->address);
    if (correction) correction->size += accesses;
    return correction;
}

bool access_counts_begin(struct access_counts *counts, const struct block *block) {
    return access_counts_credit(counts, block, -sum_over(&counts->pages, block));
}

uint64_t access_counts_of(struct access_counts *counts, const struct block *block) {
    if (!counts->in_use) return 0;
    const struct block *correction = entry_of(&counts->corrections, block->heap, block->address);
    return sum_over(&counts->pages, block) + (correction ? correction->size : 0);
}

uint64_t access_counts_end(struct access_counts *counts, const struct block *block) {
    uint64_t accesses = access_counts_of(counts, block);
    struct blocks *corrections = &counts->corrections;
    struct block *correction = entry_of(corrections, block->heap, block->address);
    if (correction) blocks_remove(corrections, shard_of(corrections, block->address), correction);
    return accesses;
}

void access_counts_destroy(struct access_counts *counts) {
    for (const struct shard *shard = counts->pages.shards; shard < counts->pages.shards + SHARDS;
         shard++)
        for (uint32_t slot = 0; shard->slots && slot < shard->capacity; slot++)
            if (shard->slots[slot].address) free((void *)shard->slots[slot].stamp);
    blocks_destroy(&counts->pages);
    blocks_destroy(&counts->corrections);
    *counts = (struct access_counts){0};
}
