/* A hash table of one process's live blocks, keyed by heap and address.
 *
 * It uses open addressing with linear probing. The hash of an address gives a home slot, and a
 * search goes on from there to the first empty slot. Only the address is hashed, so blocks that
 * different heaps have at the same address are found by one such search.
 *
 * The table is split into shards, which grow one at a time. Growing therefore never holds up the
 * target's events for long, and needs extra memory for only one shard. */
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
    uint32_t site : 20, cpu : 12; /* its site's slot in the ledger; the allocating CPU */
    uint16_t mover;               /* the lane that is reallocating the block, or 0 */
    uint8_t heap, unused;
};

struct shard {
    struct block *slots;
    uint32_t capacity, count, grow_at;
};

/* `share` is what the table has taken of the daemon's allowance of memory for blocks. */
struct blocks {
    struct shard shards[SHARDS];
    uint64_t count;
    struct share share;
    uint32_t next_to_trim;
};

bool blocks_create(struct blocks *blocks);
void blocks_destroy(struct blocks *blocks);
void blocks_clear(struct blocks *blocks);

/* Tries to grow a shard, and returns whether it can take another block. A shard that cannot grow,
 * for lack of memory or of allowance, is allowed to fill up to four fifths. */
bool shard_make_room(struct blocks *blocks, struct shard *shard);

/* Gives memory back. Each call looks at the next shard, and halves it if it is large and nearly
 * empty. */
void blocks_trim(struct blocks *blocks);

/* A random seed for the hash. If it were known, a forged segment could give all its blocks the same
 * home slot, and make the daemon too slow to serve other processes. */
extern uint64_t address_seed __attribute__((visibility("hidden")));

static inline uint64_t address_hash(uint64_t address) {
    address = (address ^ address_seed) * 0x9e3779b97f4a7c15ULL;
    return (address ^ address >> 32) * 0xd6e8feb86659fd93ULL;
}

static inline struct shard *shard_of(struct blocks *blocks, uint64_t address) {
    return &blocks->shards[address_hash(address) >> (64 - SHARD_BITS)];
}

/* The slot at which the search for an address begins. */
static inline struct block *shard_home(const struct shard *shard, uint64_t address) {
    uint64_t bits = (uint32_t)(address_hash(address) >> (32 - SHARD_BITS));
    return shard->slots + (bits * shard->capacity >> 32);
}

static inline struct block *shard_next(const struct shard *shard, struct block *slot) {
    return slot + 1 == shard->slots + shard->capacity ? shard->slots : slot + 1;
}

/* The slot of the block, or else the empty slot where it would go. */
static inline struct block *shard_find(const struct shard *shard, uint8_t heap, uint64_t address) {
    struct block *slot = shard_home(shard, address);
    while (slot->address && (slot->address != address || slot->heap != heap))
        slot = shard_next(shard, slot);
    return slot;
}

/* Removes the block in the slot `hole`. An empty slot would end the search for the blocks after it,
 * so those are moved back to close the gap. The table thus needs no markers for deleted blocks. */
static inline void blocks_remove(struct blocks *blocks, struct shard *shard, struct block *hole) {
    for (struct block *slot = shard_next(shard, hole); slot->address;
         slot = shard_next(shard, slot)) {
        struct block *home = shard_home(shard, slot->address);
        /* A block may move into the hole only if the hole lies between its home and its slot. A
         * distance that wraps around the shard's end becomes a huge unsigned number, which keeps
         * the comparison right. */
        if ((size_t)(slot - home) >= (size_t)(slot - hole)) {
            *hole = *slot;
            hole = slot;
        }
    }
    hole->address = 0;
    shard->count--;
    blocks->count--;
}
