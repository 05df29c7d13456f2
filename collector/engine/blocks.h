/* The live blocks of one process, by heap and address.
 *
 * Open addressing with linear probing, in shards that grow one at a time: growing never stops the
 * drain for long, and never holds two copies of more than one shard. Only the address is hashed,
 * so the blocks that different heaps have at one address lie in the same run of slots. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "allowance.h"

enum { SHARD_BITS = 6, SHARDS = 1 << SHARD_BITS };

struct block {
    uint64_t address; /* 0: an empty slot */
    uint64_t size;
    uint64_t stamp;
    uint32_t site : 20, cpu : 12; /* the ledger's slot, and the CPU that allocated it */
    uint16_t mover;               /* the lane that is reallocating the block, or 0 */
    uint8_t heap, unused;
};

struct shard {
    struct block *slots;
    uint32_t capacity, count, grow_at;
};

struct blocks {
    struct shard shards[SHARDS];
    uint64_t count;
    struct share share;
    uint32_t next_to_trim;
};

bool blocks_create(struct blocks *blocks);
void blocks_destroy(struct blocks *blocks);
void blocks_clear(struct blocks *blocks);

/* A shard that may not grow fills up further. */
bool shard_make_room(struct blocks *blocks, struct shard *shard);

/* Halves one shard, in turn, if it is large and nearly empty. */
void blocks_trim(struct blocks *blocks);

/* Secret, or a segment's writer could put all its blocks in one run and stall the drain. */
extern uint64_t address_seed __attribute__((visibility("hidden")));

static inline uint64_t address_hash(uint64_t address) {
    address = (address ^ address_seed) * 0x9e3779b97f4a7c15ULL;
    return (address ^ address >> 32) * 0xd6e8feb86659fd93ULL;
}

static inline struct shard *shard_of(struct blocks *blocks, uint64_t address) {
    return &blocks->shards[address_hash(address) >> (64 - SHARD_BITS)];
}

static inline struct block *shard_home(const struct shard *shard, uint64_t address) {
    uint64_t bits = (uint32_t)(address_hash(address) >> (32 - SHARD_BITS));
    return shard->slots + (bits * shard->capacity >> 32);
}

static inline struct block *shard_next(const struct shard *shard, struct block *slot) {
    return slot + 1 == shard->slots + shard->capacity ? shard->slots : slot + 1;
}

/* The block, or the empty slot where it would go. */
static inline struct block *shard_find(const struct shard *shard, uint8_t heap, uint64_t address) {
    struct block *slot = shard_home(shard, address);
    while (slot->address && (slot->address != address || slot->heap != heap))
        slot = shard_next(shard, slot);
    return slot;
}

/* Later blocks of the run move up into the hole, so there are no tombstones. */
static inline void blocks_remove(struct blocks *blocks, struct shard *shard, struct block *hole) {
    for (struct block *slot = shard_next(shard, hole); slot->address;
         slot = shard_next(shard, slot)) {
        struct block *home = shard_home(shard, slot->address);
        /* Unsigned distances back from `slot` order the same way as distances around the ring. */
        if ((size_t)(slot - home) >= (size_t)(slot - hole)) {
            *hole = *slot;
            hole = slot;
        }
    }
    hole->address = 0;
    shard->count--;
    blocks->count--;
}
