/* The stacks that a busy thread has met, so that it finds their sites with no walk.
 *
 * A walk is a function of its first frame's registers and the stack words that it reads. A known
 * stack lists those words in the walk's order, and is filed under the registers. Where several
 * start alike, the first word that differs leads on to the next. Nothing beyond such a word is
 * read: it may have been another fiber's stack, and be gone. */
#pragma once

#include "unwind.h"

enum { KNOWN_SLOT_BITS = 11, KNOWN_WORDS = 14 << 10, MOST_KNOWN_HOPS = 12, PLACE_BITS = 16 };

struct known_stack {
    uint64_t key;
    uintptr_t fp; /* 0: any */
    uint32_t site;
    uint16_t word_count, unloadable_count;
    /* Each is a value, above its place in words from sp. The rules that may go stale follow. */
    uint64_t words[];
};

/* Emptied when full. */
struct known_stacks {
    const struct known_stack *latest;
    uint64_t latest_start;
    uint32_t used;
    uint16_t slots[1 << KNOWN_SLOT_BITS]; /* places in the pool, which begins with no stack */
    uint64_t pool[KNOWN_WORDS];
};

/* NULL if memory is short. */
struct known_stacks *known_stacks_create(struct arena *arena);
void known_stacks_clear(struct known_stacks *known);

/* Adds the walker's last stack, unless it cannot be written so briefly. */
void known_stacks_add(struct known_stacks *known, uint64_t key, const struct walker *walker,
                      uint32_t site);

INLINE uint16_t *known_slot(struct known_stacks *known, uint64_t key) {
    return &known->slots[key >> (64 - KNOWN_SLOT_BITS)];
}

/* 0 if the caller's stack is this one; otherwise a number made of the first thing that differs. */
INLINE uint64_t known_difference(const struct known_stack *stack, const struct caller *caller) {
    if (unlikely(stack->fp) && stack->fp != caller->fp) return caller->fp | 1;
    const uint64_t *word = stack->words, *end = word + stack->word_count;
#pragma GCC unroll 4
    for (; word != end; word++) {
        uint16_t place = (uint16_t)*word;
        uintptr_t found = word_at((const uintptr_t *)caller->sp + place);
        if (found != *word >> PLACE_BITS) return found << PLACE_BITS | place << 1 | 1;
    }
    return 0;
}

INLINE uint32_t known_site(const struct known_stack *stack) {
    for (unsigned i = 0; i < stack->unloadable_count; i++)
        if (!rule_still_applies((const struct rule *)stack->words[stack->word_count + i])) return 0;
    return stack->site;
}

/* The site; or 0, and then `key` is where the stack belongs. */
INLINE uint32_t known_stacks_find(struct known_stacks *known, const struct caller *caller,
                                  uint64_t scope, uint64_t *key) {
    /* Each of the three is scrambled before the next joins it. Otherwise a small difference between
     * two heaps' ids could cancel a small difference between two return addresses. */
    uint64_t start =
        address_key(address_key(address_key(caller->sp) + scope) ^ caller->return_address);
    const struct known_stack *stack = known->latest;
    if (start == known->latest_start && !known_difference(stack, caller)) {
        *key = stack->key;
        return known_site(stack);
    }
    *key = start;
    for (int hops = 1;; hops++) {
        stack = (const struct known_stack *)&known->pool[*known_slot(known, *key)];
        if (stack->key != *key) return 0;
        uint64_t difference = known_difference(stack, caller);
        if (!difference) break;
        if (hops == MOST_KNOWN_HOPS) return 0;
        *key = hash_word(*key, difference);
    }
    known->latest = stack;
    known->latest_start = start;
    return known_site(stack);
}
