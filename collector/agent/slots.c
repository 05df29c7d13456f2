#include "slots.h"

#include <string.h>

/* A slot holds a key, or EMPTY, or CLAIMED while one thread changes it. */
enum { WINDOW = 16, EMPTY = 0, CLAIMED = 1 };

static const unsigned window_bits[SLOT_LEVELS] = {4, 8, 12, 14};

/* Returns the key's window in a level: all its keys, followed by all its values. Returns NULL if
 * the level does not exist and is not to be made, or cannot be. */
static _Atomic uint64_t *window_of(struct slots_use use, int level, uint64_t key, bool make) {
    size_t words = WINDOW * (1 + use.value_size / sizeof(uint64_t));
    /* Pairs with the exchange below. */
    _Atomic uint64_t *all = load_acquire(&use.slots->levels[level]), *fresh;
    if (!all && make &&
        (fresh = arena_take(use.arena, (words * sizeof *all) << window_bits[level])) &&
        atomic_compare_exchange_strong(&use.slots->levels[level], &all, fresh))
        all = fresh;
    return all ? all + (key >> (64 - window_bits[level])) * words : NULL;
}

static _Atomic uint64_t *value_of(struct slots_use use, _Atomic uint64_t *window, int slot) {
    return window + WINDOW + (size_t)slot * use.value_size / sizeof(uint64_t);
}

/* The acquire loads pair with the release stores in fill: whoever reads a word of a newer value
 * also sees that the old key has gone. */
static void read_value(struct slots_use use, _Atomic uint64_t *window, int slot, void *value) {
    for (size_t i = 0; i < use.value_size / sizeof(uint64_t); i++) {
        uint64_t word = load_acquire(&value_of(use, window, slot)[i]);
        memcpy((uint64_t *)value + i, &word, sizeof word);
    }
}

static bool claim(_Atomic uint64_t *slot, uint64_t key) {
    return atomic_compare_exchange_strong(slot, &key, CLAIMED);
}

/* Writes an entry into a slot that the caller has claimed. With `swap`, `value` becomes what the
 * slot held before. */
static void fill(struct slots_use use, _Atomic uint64_t *window, int slot, uint64_t key,
                 void *value, bool swap) {
    _Atomic uint64_t *words = value_of(use, window, slot);
    for (size_t i = 0; i < use.value_size / sizeof(uint64_t); i++) {
        uint64_t word, earlier = load_relaxed(&words[i]);
        memcpy(&word, (uint64_t *)value + i, sizeof word);
        store_release(&words[i], word);
        if (swap) memcpy((uint64_t *)value + i, &earlier, sizeof earlier);
    }
    /* Pairs with the exchange in claim and the acquire load in slots_peek. */
    store_release(&window[slot], key);
}

bool slots_put(struct slots_use use, uint64_t key, void *value) {
    _Atomic uint64_t *last = NULL, *window;
    for (int level = 0; level < SLOT_LEVELS && (window = window_of(use, level, key, true));
         level++) {
        last = window;
        for (int slot = 0; slot < WINDOW; slot++) {
            if (load_relaxed(&window[slot]) != EMPTY || !claim(&window[slot], EMPTY)) continue;
            fill(use, window, slot, key, value, false);
            return true;
        }
    }
    /* Every window is full, so an earlier entry is replaced. Otherwise entries that the program
     * never ends would keep out all later ones. */
    int slot = (int)(hash_word(0, key) % WINDOW);
    uint64_t victim = last ? load_relaxed(&last[slot]) : CLAIMED;
    if (victim == CLAIMED || !claim(&last[slot], victim)) return false;
    fill(use, last, slot, key, value, victim != EMPTY);
    return victim == EMPTY;
}

bool slots_take(struct slots_use use, uint64_t key, enum slot_match match, void *value) {
    unsigned ignored = match == ANY_TAG ? SLOT_TAG_BITS : 0;
    _Atomic uint64_t *window;
    for (int level = 0; level < SLOT_LEVELS && (window = window_of(use, level, key, false));
         level++)
        for (int slot = 0; slot < WINDOW; slot++) {
            uint64_t found = load_relaxed(&window[slot]);
            if ((found ^ key) >> ignored || !claim(&window[slot], found)) continue;
            read_value(use, window, slot, value);
            /* Pairs with the exchange in claim: the value has been read. */
            store_release(&window[slot], EMPTY);
            return true;
        }
    return false;
}

bool slots_peek(struct slots_use use, uint64_t key, void *value) {
    _Atomic uint64_t *window;
    for (int level = 0; level < SLOT_LEVELS && (window = window_of(use, level, key, false));
         level++)
        for (int slot = 0; slot < WINDOW; slot++) {
            /* Pairs with the release store of the key in fill. */
            uint64_t found = load_acquire(&window[slot]);
            if ((found ^ key) >> SLOT_TAG_BITS) continue;
            read_value(use, window, slot, value);
            if (load_relaxed(&window[slot]) == found) return true;
        }
    return false;
}
