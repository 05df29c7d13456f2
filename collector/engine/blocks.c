/* Allocates, grows and shrinks the shards of the table of live blocks, which blocks.h describes. */
#include "blocks.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include "allowance.h"

enum { FIRST_CAPACITY = 8, SMALL_CAPACITY = 4096, SPARSE_SHARE = 8, HUGE_PAGE = 2 << 20 };

uint64_t address_seed;

__attribute__((constructor)) static void choose_seed(void) {
    /* Early in a boot, the kernel may have no random bytes yet. An address is then the next best
     * seed, since the loader randomises it. */
    if (getrandom(&address_seed, sizeof address_seed, GRND_NONBLOCK) < 0)
        address_seed = (uintptr_t)&address_seed;
}

static size_t bytes_of(uint32_t capacity) { return capacity * sizeof(struct block); }

static size_t mapped_bytes(uint32_t capacity) {
    size_t page = (size_t)getpagesize();
    return (bytes_of(capacity) + page - 1) / page * page;
}

/* Allocates zeroed slots. Large shards are mapped directly, because malloc would keep the memory
 * that each one leaves behind when it grows. */
static struct block *allocate_slots(uint32_t capacity) {
    if (capacity <= SMALL_CAPACITY) return calloc(capacity, sizeof(struct block));
    /* Accesses to the table are random, so with small pages nearly each would miss the TLB. Huge
     * pages need an aligned start: map more than is needed, and unmap both ends. */
    size_t size = mapped_bytes(capacity), slack = size < HUGE_PAGE ? 0 : HUGE_PAGE;
    char *mapping =
        mmap(NULL, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED || !slack) return mapping == MAP_FAILED ? NULL : (void *)mapping;
    size_t before = -(uintptr_t)mapping % HUGE_PAGE;
    if (before) munmap(mapping, before);
    munmap(mapping + before + size, slack - before);
    madvise(mapping + before, size, MADV_HUGEPAGE);
    return (void *)(mapping + before);
}

static void free_slots(const struct shard *shard) {
    if (shard->capacity <= SMALL_CAPACITY)
        free(shard->slots);
    else
        munmap(shard->slots, bytes_of(shard->capacity));
}

/* The number of blocks at which a shard grows. A small one is kept mostly empty, which makes
 * searches short. A large one is kept fuller, which saves memory. */
static uint32_t most_blocks_in(uint32_t capacity) {
    if (capacity <= SMALL_CAPACITY / 4) return capacity / 8;
    return capacity <= SMALL_CAPACITY ? capacity / 4 : capacity / 8 * 5;
}

static bool shard_create(struct shard *shard, uint32_t capacity) {
    *shard = (struct shard){allocate_slots(capacity), capacity, 0, most_blocks_in(capacity)};
    return shard->slots;
}

bool blocks_create(struct blocks *blocks) {
    /* The shards start at different sizes, so that they do not all grow at the same moment. */
    for (uint32_t i = 0; i < SHARDS; i++)
        if (!shard_create(&blocks->shards[i], FIRST_CAPACITY + i % (FIRST_CAPACITY / 2)))
            return false;
    return true;
}

void blocks_destroy(struct blocks *blocks) {
    for (int i = 0; i < SHARDS; i++) free_slots(&blocks->shards[i]);
    allowance_return(&block_allowance, &blocks->share, blocks->share.taken);
}

void blocks_clear(struct blocks *blocks) {
    for (struct shard *shard = blocks->shards; shard < blocks->shards + SHARDS; shard++) {
        memset(shard->slots, 0, bytes_of(shard->capacity));
        shard->count = 0;
    }
    blocks->count = 0;
}

static bool resize(struct shard *shard, uint32_t capacity) {
    struct shard other;
    if (!shard_create(&other, capacity)) return false;
    for (struct block *block = shard->slots; block < shard->slots + shard->capacity; block++)
        if (block->address) *shard_find(&other, block->heap, block->address) = *block;
    other.count = shard->count;
    free_slots(shard);
    *shard = other;
    return true;
}

bool shard_make_room(struct blocks *blocks, struct shard *shard) {
    uint32_t capacity =
        shard->capacity + shard->capacity / (shard->capacity <= SMALL_CAPACITY ? 2 : 4);
    size_t more = bytes_of(capacity - shard->capacity);
    if (shard->capacity <= UINT32_MAX / 2 &&
        allowance_take(&block_allowance, &blocks->share, more)) {
        if (resize(shard, capacity)) return true;
        allowance_return(&block_allowance, &blocks->share, more);
    }
    return shard->count < shard->capacity / 5 * 4;
}

void blocks_trim(struct blocks *blocks) {
    struct shard *shard = &blocks->shards[blocks->next_to_trim++ % SHARDS];
    uint32_t before = shard->capacity;
    if (before > 2 * SMALL_CAPACITY && shard->count < before / SPARSE_SHARE &&
        resize(shard, before / 2))
        allowance_return(&block_allowance, &blocks->share, bytes_of(before - shard->capacity));
}
