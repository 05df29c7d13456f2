/* Walks the calling thread's stack by cached rules, with no need for frame pointers.
 *
 * A walk is a function of its first frame's registers and the stack words that it reads. So once it
 * meets a frame of the thread's last stack, the rest of that stack still holds if those words do,
 * and loads that wait for nothing can show that. */
#pragma once

#include "rules.h"
#include "window.h"

/* The registers of the code that called into the agent. */
struct caller {
    uintptr_t return_address, sp, fp;
};

/* For use in an entry point itself. Asking for the frame's address makes the compiler build a
 * frame record, whose first word is the caller's frame pointer. */
#define CALLER()                                                                                   \
    ((struct caller){(uintptr_t)__builtin_return_address(0), (uintptr_t)__builtin_dwarf_cfa(),     \
                     *(uintptr_t *)__builtin_frame_address(0)})

/* A frame of the last stack. */
struct level {
    uintptr_t sp, fp;
    struct rule *rule;
    uint64_t hash; /* of the frames from here outwards, like the next three */
    uint16_t word_count, unloadable_count;
    bool needs_fp;
    /* Left to sites.c, and 0 in a new level: its frame, and its latest site with what that is for.
     */
    uint32_t frame, site;
    uint64_t site_scope;
};

struct stack_word {
    const uintptr_t *place;
    uintptr_t value;
};

INLINE uintptr_t word_at(const uintptr_t *place) {
    typedef uintptr_t __attribute__((may_alias, aligned(1))) any_word;
    return *(const any_word *)place;
}

/* A frame that has just been walked, and where the step out of it read. */
struct stride {
    struct rule *rule;
    uintptr_t sp, fp;
    const uintptr_t *return_place, *fp_place, *cfa_place;
};

struct walker {
    struct thread_stack stack;
    uint32_t depth;
    bool is_reusable;
    /* Innermost first. The next walk mostly meets the same rules at the same depths. */
    struct stride strides[MAX_STACK_DEPTH];
    /* These three go from the outermost frame inwards. Level 0 is no frame. */
    struct level levels[1 + MAX_STACK_DEPTH];
    struct stack_word words[3 * MAX_STACK_DEPTH];
    const struct rule
        *unloadable[MAX_STACK_DEPTH]; /* one for each run of frames in such a module */
};

void walker_reset(struct walker *walker);

/* Leaves the stack in the writer's walker, and returns its innermost level. */
struct level *unwind(struct writer *writer, const struct caller *caller);
