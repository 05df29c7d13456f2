/* A cache from a call stack to the id of its allocation site, which saves unwinding (walking) the
 * stack again. A thread gets one in exact mode, after it has made many walks.
 *
 * Walking a stack is slow because each step needs the one before it: read a return address, look up
 * its unwind rule, and only then know where the next return address is. But the result of a walk
 * depends only on the registers at its start and on the stack words that it reads. So an entry
 * lists those words and their places on the stack. If the registers are the same and every word
 * still has its value, the stack is the same. These loads do not depend on each other, so the
 * processor overlaps them.
 *
 * An entry is filed under a hash of the registers. Many stacks can start with the same registers,
 * such as those that reach one helper by different routes. The first of them gets that key. Each
 * later one is filed under a hash of the key and of the first word in which it differs, so a lookup
 * hops from entry to entry until one matches.
 *
 * Words are compared in the order of the walk, and none is read beyond the first that differs. The
 * later places may belong to a fiber's stack that has since been unmapped. */
#pragma once

#include "unwind.h"

enum { KNOWN_SLOT_BITS = 11, KNOWN_WORDS = 14 << 10, MOST_KNOWN_HOPS = 12, PLACE_BITS = 16 };

/* In place of an entry's site: the stack has Python's frames, which decide the site too. It is
 * negative as a signed number, so one test tells a site from both this and 0. */
#define KNOWN_PYTHON_STACK UINT32_MAX

struct known_stack {
    uint64_t key;
    uintptr_t fp; /* 0 if the walk did not depend on the frame pointer */
    uint32_t site;
    uint16_t word_count, unloadable_count;
    /* First the stack words. Each has its value in the high bits, and its distance in words from
     * the stack pointer in the low PLACE_BITS. Then `unloadable_count` pointers to the unwind rules
     * of those frames whose modules dlclose could unload. Then, for a
     * KNOWN_PYTHON_STACK, the hash of its native frames. */
    uint64_t words[];
};

/* One thread's cache. It is emptied whenever its pool is full. */
struct known_stacks {
    /* The entry that matched last, and the hash of its registers and scope. It is tried first,
     * because a program's loop allocates from the same stack again and again. */
    const struct known_stack *latest;
    uint64_t latest_start;
    uint32_t used;                        /* words of the pool */
    uint16_t slots[1 << KNOWN_SLOT_BITS]; /* for each key's top bits, where its entry starts */
    uint64_t pool[KNOWN_WORDS];
};

/* NULL if memory is short. */
struct known_stacks *known_stacks_create(struct arena *arena);
void known_stacks_clear(struct known_stacks *known);

/* Adds the stack that was just walked, and returns its entry for the caller to set the site. NULL
 * if the pool was full, or the stack cannot be cached: for example, if the walk did not reach the
 * stack's end, or a word's value or place needs more bits than an entry has for it. */
struct known_stack *known_stacks_add(struct known_stacks *known, uint64_t key,
                                     const struct walker *walker);

/* Marks the entry that was just added as a KNOWN_PYTHON_STACK. */
void known_stacks_mark_python(struct known_stacks *known, struct known_stack *stack,
                              uint64_t native_hash);

INLINE uint64_t known_native_hash(const struct known_stack *stack) {
    return stack->words[stack->word_count + stack->unloadable_count];
}

INLINE uint16_t *known_slot(struct known_stacks *known, uint64_t key) {
    return &known->slots[key >> (64 - KNOWN_SLOT_BITS)];
}

/* 0 if the caller's stack is this one; otherwise a number that is never 0, made from the frame
 * pointer or the first stack word that differs. The next key is derived from it. */
INLINE uint64_t known_difference(const struct known_stack *stack, const struct registers *caller) {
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

/* The entry's site, or 0 if one of its modules has been unloaded. */
INLINE uint32_t known_site(const struct known_stack *stack) {
    for (unsigned i = 0; i < stack->unloadable_count; i++)
        if (!rule_still_applies((const struct rule *)stack->words[stack->word_count + i])) return 0;
    return stack->site;
}

/* Returns the site of the caller's stack. Otherwise it returns 0, and `key` is the key under which
 * to add that stack. `scope` is the heap and the ITT task (see site_scope), since one stack has a
 * separate site for each of those. */
INLINE uint32_t known_stacks_find(struct known_stacks *known, const struct registers *caller,
                                  uint64_t scope, uint64_t *key) {
    /* Each of the three inputs is scrambled before the next joins it. Otherwise a small difference
     * between two heaps' ids could cancel a small difference between two return addresses. */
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
