/* Builds the index that block_index.h describes. */
#include "block_index.h"

#include <stdlib.h>

/* Blocks whose starts are further apart than this belong to different clusters. */
enum { CLUSTER_GAP = 4 << 20 };

static uint32_t end_of_cluster(const struct block_index *index, uint32_t first) {
    uint32_t next = first + 1;
    while (next < index->count && index->starts[next] - index->starts[next - 1] <= CLUSTER_GAP)
        next++;
    return next;
}

static bool build_cluster(const struct block_index *index, struct cluster *cluster, uint32_t first,
                          uint32_t end) {
    cluster->start = index->starts[first];
    cluster->end = block_end(index, end - 1);
    uint64_t span = index->starts[end - 1] - cluster->start;
    while (span >> cluster->shift >= end - first) cluster->shift++;
    cluster->last_bucket = span >> cluster->shift;
    cluster->firsts = malloc((cluster->last_bucket + 2) * sizeof *cluster->firsts);
    if (!cluster->firsts) return false;
    uint64_t bucket = 0;
    for (uint32_t block = first; block < end; block++)
        while (bucket <= (index->starts[block] - cluster->start) >> cluster->shift)
            cluster->firsts[bucket++] = block;
    cluster->firsts[bucket] = end;
    return true;
}

bool block_index_build(struct block_index *index) {
    if (!index->count) return true;
    size_t clusters = 0;
    for (uint32_t first = 0; first < index->count; first = end_of_cluster(index, first)) clusters++;
    if (!(index->clusters = calloc(clusters, sizeof *index->clusters))) return false;
    for (uint32_t first = 0, end; first < index->count; first = end) {
        end = end_of_cluster(index, first);
        if (!build_cluster(index, &index->clusters[index->cluster_count++], first, end))
            return false;
    }
    index->lowest = index->starts[0];
    index->extent = block_end(index, index->count - 1) - index->lowest;
    return true;
}

void block_index_free(struct block_index *index) {
    for (size_t i = 0; i < index->cluster_count; i++) free(index->clusters[i].firsts);
    free(index->clusters);
}
