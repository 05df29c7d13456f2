#include "known_stacks.h"

#include <string.h>

enum { HEADING_WORDS = sizeof(struct known_stack) / sizeof(uint64_t) };

struct known_stacks *known_stacks_create(struct arena *arena) {
    /* Speed must not take the memory that figures need. */
    if (load_relaxed(&arena->mapped) > arena->limit / 4) return NULL;
    struct known_stacks *known = arena_take(arena, sizeof *known);
    if (known) known_stacks_clear(known);
    return known;
}

void known_stacks_clear(struct known_stacks *known) {
    memset(known->slots, 0, sizeof known->slots);
    known->used = HEADING_WORDS;
    known->latest = (const struct known_stack *)known->pool;
    known->latest_start = 0;
}

void known_stacks_add(struct known_stacks *known, uint64_t key, const struct walker *walker,
                      uint32_t site) {
    const struct level *level = &walker->levels[walker->depth];
    uint32_t size = HEADING_WORDS + level->word_count + level->unloadable_count;
    if (!walker->is_reusable || !walker->depth || (level->needs_fp && !level->fp)) return;
    if (known->used + size > KNOWN_WORDS) return known_stacks_clear(known);
    struct known_stack *stack = (struct known_stack *)&known->pool[known->used];
    *stack = (struct known_stack){key, level->needs_fp ? level->fp : 0, site, level->word_count,
                                  level->unloadable_count};
    uint64_t *next = stack->words;
    for (const struct stack_word *word = walker->words + level->word_count;
         word != walker->words;) {
        word--;
        uintptr_t offset = (uintptr_t)word->place - level->sp, place = offset / sizeof(uintptr_t);
        if (offset % sizeof(uintptr_t) || place >> PLACE_BITS || word->value >> (64 - PLACE_BITS))
            return;
        *next++ = word->value << PLACE_BITS | place;
    }
    for (unsigned i = 0; i < level->unloadable_count; i++)
        *next++ = (uintptr_t)walker->unloadable[i];
    *known_slot(known, key) = (uint16_t)known->used;
    known->used += size;
    /* It may be the stale one that this replaces. */
    known->latest_start = 0;
}
