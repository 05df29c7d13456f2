/* Finds, claims and releases the slots of live samples. sample_table.h explains the design. */
#include "sample_table.h"

enum { BUCKET_SLOTS = 8, FIRST_LEVEL_SLOTS = 64, STUCK_FILTER = UINT8_MAX };

_Static_assert(FIRST_LEVEL_SLOTS << SAMPLE_LEVELS == MAX_SAMPLES, "the levels fill the table");

/* Level n owns the records whose ids go from (FIRST_LEVEL_SLOTS << n) up to twice that. */
struct sample_level {
    struct sample_record *table; /* the start of all levels' records, indexed by id */
    /* One word for each bucket, with one byte for each of its slots. The byte is 0 if the slot
     * is free, and otherwise a part of the address's hash. So a search rules out a whole bucket
     * with one load, and a slot is claimed with one exchange. */
    _Atomic uint64_t tags[];
};

_Atomic uint8_t *sample_filter;

#define EACH_BYTE 0x0101010101010101ULL

/* Returns a word in which the top bit of a byte is set if that byte of `word` is 0. */
INLINE uint64_t zero_bytes(uint64_t word) {
    const uint64_t low_bits = EACH_BYTE * 0x7f;
    return ~(((word & low_bits) + low_bits) | word | low_bits);
}

INLINE uint32_t first_byte(uint64_t top_bits) { return (uint32_t)__builtin_ctzll(top_bits) / 8; }

INLINE uint64_t tag_of(uint64_t hash) { return hash >> 56 ?: 1; }

/* Each level uses other bits of the hash, so that blocks which crowd one bucket spread out in
 * the next level. */
INLINE uint32_t bucket_of(uint64_t hash, unsigned level) {
    return (uint32_t)(hash >> 2 * level) & ((FIRST_LEVEL_SLOTS / BUCKET_SLOTS << level) - 1);
}

INLINE struct sample_slot slot_at(struct sample_level *level, unsigned number, uint32_t bucket,
                                  uint32_t position) {
    uint32_t id = (FIRST_LEVEL_SLOTS << number) + bucket * BUCKET_SLOTS + position;
    /* Pairs with the release store of `state` in samples.c: the record is filled in. */
    union sample_state state = {load_acquire(&level->table[id].state)};
    return (struct sample_slot){&level->table[id], &level->tags[bucket], id, state};
}

/* Notes a sample that has the wanted address: as `own` if it is in `heap`, or else as `foreign` if
 * it is the newest so far and neither heap is malloc's. */
static void note_match(struct sample_matches *matches, struct sample_slot slot, uint32_t heap) {
    const struct sample_record *rival = matches->foreign.record;
    if (slot.state.heap == heap)
        matches->own = slot;
    else if (heap != MALLOC_HEAP && slot.state.heap != MALLOC_HEAP &&
             (!rival || load_relaxed(&slot.record->stamp) > load_relaxed(&rival->stamp)))
        matches->foreign = slot;
}

struct sample_matches sample_table_find(struct sample_table *table, uint32_t heap,
                                        const void *block) {
    struct sample_matches matches = {0};
    uint64_t hash = hash_word(0, (uintptr_t)block);
    struct sample_level *level;
    /* Pairs with the exchange in level_at. */
    for (unsigned n = 0; n < SAMPLE_LEVELS && (level = load_acquire(&table->levels[n])); n++) {
        uint32_t bucket = bucket_of(hash, n);
        uint64_t hits = zero_bytes(load_relaxed(&level->tags[bucket]) ^ tag_of(hash) * EACH_BYTE);
        for (; hits; hits &= hits - 1) {
            struct sample_slot slot = slot_at(level, n, bucket, first_byte(hits));
            /* Pairs with the release store of `address` in samples.c: if the slot has been reused
             * for another block since `state` was read, then `state` has changed, and the caller's
             * compare-and-exchange on it fails. */
            if (slot.state.phase != SAMPLE_EMPTY &&
                load_acquire(&slot.record->address) == (uintptr_t)block)
                note_match(&matches, slot, heap);
        }
    }
    return matches;
}

/* Returns a level, and makes it if it is not there yet. NULL if there is no memory for it. */
static struct sample_level *level_at(struct sample_table *table, struct segment *segment,
                                     struct arena *arena, unsigned number) {
    /* Pairs with the exchange below. */
    struct sample_level *level = load_acquire(&table->levels[number]);
    if (level) return level;
    uint32_t slots = FIRST_LEVEL_SLOTS << number;
    struct sample_record *records = table_extend(segment, TABLE_SAMPLES, 2 * slots);
    struct sample_level *fresh = records ? arena_take(arena, sizeof *fresh + slots) : NULL;
    if (records && !fresh) table_refuse(segment, TABLE_SAMPLES);
    if (!fresh) return NULL;
    fresh->table = records;
    return atomic_compare_exchange_strong(&table->levels[number], &level, fresh) ? fresh : level;
}

/* Adds 1 or -1 to the block's count in the filter. A count that has reached its maximum no
 * longer says how many samples it covers, so it stays there. */
static void step_filter(const void *block, int step) {
    _Atomic uint8_t *filter = sample_filter_of(block);
    uint8_t count = load_relaxed(filter);
    while (count != STUCK_FILTER &&
           !atomic_compare_exchange_weak(filter, &count, (uint8_t)(count + step))) {}
}

void sample_table_include_null(void) { store_relaxed(sample_filter_of(NULL), STUCK_FILTER); }

bool sample_table_claim(struct sample_table *table, struct segment *segment, struct arena *arena,
                        const void *block, struct sample_slot *slot) {
    uint64_t hash = hash_word(0, (uintptr_t)block);
    for (unsigned n = 0; n < SAMPLE_LEVELS; n++) {
        struct sample_level *level = level_at(table, segment, arena, n);
        if (!level) return false;
        uint32_t bucket = bucket_of(hash, n);
        for (uint64_t tags = load_relaxed(&level->tags[bucket]); zero_bytes(tags);) {
            uint32_t position = first_byte(zero_bytes(tags));
            /* Pairs with atomic_fetch_and in sample_table_release: the last owner is done with the
             * slot. */
            if (!atomic_compare_exchange_weak(&level->tags[bucket], &tags,
                                              tags | tag_of(hash) << 8 * position))
                continue;
            step_filter(block, 1);
            *slot = slot_at(level, n, bucket, position);
            return true;
        }
    }
    table_refuse(segment, TABLE_SAMPLES);
    return false;
}

void sample_table_release(const void *block, const struct sample_slot *slot) {
    step_filter(block, -1);
    atomic_fetch_and(slot->tags, ~(0xffULL << 8 * (slot->id % BUCKET_SLOTS)));
}
