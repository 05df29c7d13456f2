#include "departures.h"

#include "../layout.h"

enum { FIRST_CAPACITY = 256 };

bool departures_are_kept;

static bool grow(struct departures *departures) {
    size_t more = departures->capacity ?: FIRST_CAPACITY, each = sizeof *departures->items;
    if (!allowance_take(&block_allowance, &departures->share, more * each)) return false;
    struct departure *items = realloc(departures->items, (departures->capacity + more) * each);
    if (!items) return false;
    departures->items = items;
    departures->capacity += more;
    return true;
}

void departures_add(struct departures *departures, const struct block *block, uint64_t stamp) {
    if (!departures_are_kept || departures->is_incomplete || block->heap != MALLOC_HEAP) return;
    if (departures->count == departures->capacity && !grow(departures))
        departures->is_incomplete = true;
    else
        departures->items[departures->count++] =
            (struct departure){block->address, block->size, block->stamp, stamp};
}

void departures_destroy(struct departures *departures) {
    free(departures->items);
    allowance_return(&block_allowance, &departures->share, departures->share.taken);
}

bool departures_live_between(const struct departures *departures, const struct blocks *live,
                             uint64_t first, uint64_t last, struct array *found) {
    size_t start = departures->count;
    while (start && departures->items[start - 1].freed_stamp >= first) start--;
    size_t most = departures->count - start + live->count;
    if (!array_reserve(found, most * sizeof(struct departure)) || departures->is_incomplete)
        return false;
    for (size_t i = start; i < departures->count; i++)
        if (departures->items[i].allocated_stamp <= last) APPEND(found, &departures->items[i]);
    for (const struct shard *shard = live->shards; last && shard < live->shards + SHARDS; shard++)
        for (const struct block *at = shard->slots; at < shard->slots + shard->capacity; at++) {
            struct departure block = {at->address, at->size, at->stamp, INT64_MAX};
            if (at->address && at->heap == MALLOC_HEAP && at->stamp <= last) APPEND(found, &block);
        }
    return true;
}
