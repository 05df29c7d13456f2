#include "blocks.h"

#include <stdlib.h>

enum { FIRST_CAPACITY = 8, ROOMY_CAPACITY = 4096 };

/* A small table is kept mostly empty, for speed; a large one full, for memory. */
static bool shard_create(struct shard *shard, uint32_t capacity) {
    uint32_t grow_at = capacity <= ROOMY_CAPACITY ? capacity / 4 : capacity / 5 * 4;
    *shard = (struct shard){calloc(capacity, sizeof(struct block)), capacity, 0, grow_at};
    return shard->slots;
}

bool blocks_create(struct blocks *blocks) {
    /* Unequal sizes, or all shards would grow at the same moment. */
    for (uint32_t i = 0; i < SHARDS; i++)
        if (!shard_create(&blocks->shards[i], FIRST_CAPACITY + i % (FIRST_CAPACITY / 2)))
            return false;
    return true;
}

void blocks_destroy(struct blocks *blocks) {
    for (int i = 0; i < SHARDS; i++) free(blocks->shards[i].slots);
}

bool shard_grow(struct shard *shard) {
    struct shard larger;
    if (shard->capacity > UINT32_MAX / 2 || !shard_create(&larger, shard->capacity / 2 * 3))
        return false;
    for (struct block *block = shard->slots; block < shard->slots + shard->capacity; block++)
        if (block->address) *shard_find(&larger, block->heap, block->address) = *block;
    larger.count = shard->count;
    free(shard->slots);
    *shard = larger;
    return true;
}
