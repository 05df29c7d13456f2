/* Finds the block that an address lies in, among millions, in a few memory accesses.
 *
 * Blocks that lie close together form a cluster; a heap is usually one. Each cluster is cut into
 * equal buckets, about as many as it has blocks, and a table gives the first block of each bucket.
 * A lookup is then a search among the few clusters and one among the few blocks of a bucket. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define NO_BLOCK UINT32_MAX

struct cluster {
    uint64_t start, end;
    uint64_t last_bucket; /* the one in which its last block starts */
    uint32_t *firsts;     /* for each bucket, the first block that starts in it or after it */
    unsigned shift;       /* a bucket covers 2 to this power bytes */
};

struct block_index {
    const uint64_t *starts, *sizes; /* borrowed, and sorted by start */
    uint32_t count;
    uint64_t lowest, extent; /* every block lies in the `extent` bytes from `lowest` */
    struct cluster *clusters;
    size_t cluster_count;
};

/* Needs `starts`, `sizes` and `count` filled in, and the rest zero. False without memory. */
bool block_index_build(struct block_index *index);
void block_index_free(struct block_index *index);

/* An empty block counts as one byte long, so that a pointer to it keeps it reachable. */
static inline uint64_t block_end(const struct block_index *index, uint32_t block) {
    return index->starts[block] + (index->sizes[block] ?: 1);
}

static inline uint32_t block_index_find(const struct block_index *index, uint64_t address) {
    if (address - index->lowest >= index->extent) return NO_BLOCK;
    const struct cluster *cluster = index->clusters;
    for (size_t left = index->cluster_count; left > 1; left -= left / 2)
        if (cluster[left / 2].start <= address) cluster += left / 2;
    if (address >= cluster->end) return NO_BLOCK;

    uint64_t bucket = (address - cluster->start) >> cluster->shift;
    if (bucket > cluster->last_bucket) bucket = cluster->last_bucket;
    uint32_t low = cluster->firsts[bucket], high = cluster->firsts[bucket + 1];
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (index->starts[middle] <= address)
            low = middle + 1;
        else
            high = middle;
    }
    /* `low` is now the first block that starts above the address. */
    return address < block_end(index, low - 1) ? low - 1 : NO_BLOCK;
}
