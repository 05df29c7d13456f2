/* Walks the calling thread's stack. It needs frame pointers only in code without unwind tables.
 *
 * Each step goes from a frame to its caller by the rule of the frame's return address (rules.h).
 *
 * Two allocations in a row mostly share all but their innermost few frames. So the walker keeps the
 * thread's previous stack, with the place and value of each stack word that was read for it. Once a
 * walk reaches a frame that the previous stack has too, it only checks that the words from there
 * outwards are unchanged, which is much faster than stepping. If they are, the rest of the stack is
 * the same, and the walk stops. */
#pragma once

#include "caller.h"
#include "rules.h"
#include "window.h"

/* One frame of the walked stack. It stays valid for as long as later stacks share it. */
struct level {
    uintptr_t sp, fp;
    struct rule *rule;
    /* These four describe this frame together with all that are outside it. */
    uint64_t hash;
    uint16_t word_count, unloadable_count; /* how much of the walker's two lists is theirs */
    bool needs_fp;                         /* whether walking them depends on `fp` */
    /* For sites.c: its id in the call tree, or 0 if that has not been looked up. */
    uint32_t frame;
};

/* A word that a walk has read from the stack. */
struct stack_word {
    const uintptr_t *place;
    uintptr_t value;
};

INLINE uintptr_t word_at(const uintptr_t *place) {
    typedef uintptr_t __attribute__((may_alias, aligned(1))) any_word;
    return *(const any_word *)place;
}

/* A frame that the present walk has stepped out of, and the places that the step read. A walk goes
 * outwards but levels are built inwards, so the frames wait in this form until the walk ends. */
struct stepped_frame {
    struct rule *rule;
    uintptr_t sp, fp;
    const uintptr_t *return_place, *fp_place, *cfa_place;
};

/* One thread's state for walking. */
struct walker {
    struct thread_stack stack;
    uint32_t depth; /* the number of levels */
    /* Whether the levels are on the thread's own stack, and its listed words alone decide them. */
    bool is_reusable;
    bool is_truncated; /* the levels do not reach the start of their thread or fiber */
    /* Innermost first. The next walk often meets the same rule at the same depth, and tries it. */
    struct stepped_frame stepped[MAX_STACK_DEPTH];
    /* The next three go from the outermost frame inwards. Level 0 stands for no frame. */
    struct level levels[1 + MAX_STACK_DEPTH];
    struct stack_word words[3 * MAX_STACK_DEPTH];
    /* One rule for each run of frames in a module that can be unloaded, and for each generated
     * frame. Before the first of those comes `generated_watch`. */
    const struct rule *unloadable[1 + MAX_STACK_DEPTH];
};

/* Forgets the previous stack, for a walker that another thread takes over. */
void walker_reset(struct walker *walker);

/* Leaves the stack in the walker's levels, and returns the innermost one. Modules that are first
 * met on the way are published through `reporter`. */
struct level *unwind(struct walker *walker, struct module_reporter *reporter,
                     const struct registers *caller);
