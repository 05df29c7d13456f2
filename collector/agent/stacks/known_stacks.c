#include "known_stacks.h"

#include <string.h>

enum { HEADING_WORDS = sizeof(struct known_stack) / sizeof(uint64_t) };

struct known_stacks *known_stacks_create(struct arena *arena) {
    /* This only saves time, so it must not take the memory that the figures need. */
    if (load_relaxed(&arena->mapped) > arena->limit / 4) return NULL;
    struct known_stacks *known = arena_take(arena, sizeof *known);
    if (known) known_stacks_clear(known);
    return known;
}

void known_stacks_clear(struct known_stacks *known) {
    memset(known->slots, 0, sizeof known->slots);
    /* The pool begins with an entry of zeros, to which every empty slot leads. */
    known->used = HEADING_WORDS;
    known->latest = (const struct known_stack *)known->pool;
    known->latest_start = 0;
}

struct known_stack *known_stacks_add(struct known_stacks *known, uint64_t key,
                                     const struct walker *walker) {
    const struct level *level = &walker->levels[walker->depth];
    uint32_t size = HEADING_WORDS + level->word_count + level->unloadable_count;
    if (!walker->is_reusable || !walker->depth || (level->needs_fp && !level->fp)) return NULL;
    /* One more word is left for known_stacks_mark_python. */
    if (known->used + size >= KNOWN_WORDS) {
        known_stacks_clear(known);
        return NULL;
    }
    struct known_stack *stack = (struct known_stack *)&known->pool[known->used];
    *stack = (struct known_stack){.key = key,
                                  .fp = level->needs_fp ? level->fp : 0,
                                  .word_count = level->word_count,
                                  .unloadable_count = level->unloadable_count};
    /* Collects the bits that do not fit, so that the loop needs no branch. */
    uint64_t *next = stack->words, offsets = 0, values = 0;
    const uintptr_t sp = level->sp;
    for (const struct stack_word *word = walker->words + level->word_count;
         word != walker->words;) {
        word--;
        uintptr_t offset = (uintptr_t)word->place - sp, value = word->value;
        offsets |= offset;
        values |= value;
        *next++ = value << PLACE_BITS | offset / sizeof(uintptr_t);
    }
    if (offsets % sizeof(uintptr_t) || offsets / sizeof(uintptr_t) >> PLACE_BITS ||
        values >> (64 - PLACE_BITS))
        return NULL;
    for (unsigned i = 0; i < level->unloadable_count; i++)
        *next++ = (uintptr_t)walker->unloadable[i];
    *known_slot(known, key) = (uint16_t)known->used;
    known->used += size;
    /* The latest stack may be an outdated entry that this one replaces. */
    known->latest_start = 0;
    return stack;
}

void known_stacks_mark_python(struct known_stacks *known, struct known_stack *stack,
                              uint64_t native_hash) {
    stack->site = KNOWN_PYTHON_STACK;
    known->pool[known->used++] = native_hash;
}
