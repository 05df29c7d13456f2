#include "unwind.h"

void walker_reset(struct walker *walker) {
    walker->stack = (struct thread_stack){0};
    walker->is_reusable = false;
}

/* With pointer authentication, aarch64 keeps a signature in a return address's top bits. */
INLINE uintptr_t without_signature(uintptr_t return_address) {
#ifdef __aarch64__
    register uintptr_t link __asm__("x30") = return_address;
    __asm__("hint #7" : "+r"(link)); /* xpaclri; does nothing without pointer authentication */
    return link;
#else
    return return_address;
#endif
}

/* Moves `frame` to its caller. False at the end of what can be followed. */
INLINE bool step_out(struct registers *frame, struct stepped_frame *stepped,
                     struct stack_window *window) {
    const struct unwind_step *step = &stepped->rule->step;
    uintptr_t cfa = frame->sp + (uintptr_t)step->cfa_offset;
    uint32_t flags = step->flags;
    /* Most frames have no other flag. A branch lets the processor guess that and go on, where a
     * conditional move would make it wait for the frame pointer. */
    if (flags != STEP_KNOWN) {
        if (!(flags & STEP_KNOWN)) return false;
        if (flags & STEP_CFA_FROM_FP) cfa = frame->fp + (uintptr_t)step->cfa_offset;
        if (unlikely(flags & STEP_CFA_INDIRECT)) {
            stepped->cfa_place = (const uintptr_t *)cfa;
            if (!window_read(window, cfa, &cfa)) return false;
        }
        if (flags & STEP_FP_SAVED) {
            uintptr_t place =
                (unlikely(flags & STEP_FP_FROM_FP) ? frame->fp : cfa) + (uintptr_t)step->fp_offset;
            stepped->fp_place = (const uintptr_t *)place;
            if (!window_read(window, place, &frame->fp)) return false;
        } else if (unlikely(flags & STEP_FP_LOST)) {
            frame->fp = 0;
        }
    }
    if (cfa <= frame->sp) return false;
    frame->sp = cfa;
    stepped->return_place = (const uintptr_t *)(cfa + (uintptr_t)step->return_offset);
    return window_read(window, (uintptr_t)stepped->return_place, &frame->return_address);
}

/* Checks the previous stack's words from `level` outwards. Returns `level` if none has changed, or
 * else the next level outside the first change. No word beyond a change is read, since it may
 * belong to a fiber's stack that has since been unmapped. */
INLINE struct level *beyond_change(const struct walker *walker, struct level *level) {
    const struct stack_word *word = walker->words + level->word_count;
#pragma GCC unroll 4
    for (; word != walker->words; word--)
        if (word_at(word[-1].place) != word[-1].value) break;
    if (word == walker->words) return level;
    while (level->word_count >= word - walker->words) level--;
    return level;
}

INLINE bool modules_still_apply(const struct walker *walker, const struct level *level) {
    for (unsigned i = 0; i < level->unloadable_count; i++)
        if (!rule_still_applies(walker->unloadable[i])) return false;
    return true;
}

/* Adds a frame inside `outer`. With `notes_words` it also lists the words that the step out of the
 * frame read. That is false for the outermost frame, and on a stack that is not the thread's own.
 */
INLINE struct level *add_level(struct walker *walker, struct level *outer,
                               const struct stepped_frame *stepped, bool notes_words) {
    struct rule *rule = stepped->rule;
    uint32_t flags = rule->step.flags;
    unsigned words = outer->word_count, unloadable = outer->unloadable_count;
    if (likely(notes_words)) {
        walker->words[words++] =
            (struct stack_word){stepped->return_place, word_at(stepped->return_place)};
        /* Most code uses the frame pointer as an ordinary register. Its saved value is listed only
         * if an outer frame needs it, or equal stacks would look different. */
        if (unlikely(outer->needs_fp) && flags & STEP_FP_SAVED)
            walker->words[words++] =
                (struct stack_word){stepped->fp_place, word_at(stepped->fp_place)};
        if (unlikely(flags & STEP_CFA_INDIRECT))
            walker->words[words++] =
                (struct stack_word){stepped->cfa_place, word_at(stepped->cfa_place)};
    }
    if (unlikely(rule->may_go_stale) &&
        (!unloadable || !rule->module ||
         walker->unloadable[unloadable - 1]->module != rule->module))
        walker->unloadable[unloadable++] = rule;
    struct level *level = outer + 1;
    level->sp = stepped->sp;
    level->fp = stepped->fp;
    level->rule = rule;
    level->hash = (outer->hash << 23 | outer->hash >> 41) * 0xd6e8feb86659fd93ULL + rule->identity;
    level->word_count = (uint16_t)words;
    level->unloadable_count = (uint16_t)unloadable;
    level->needs_fp = (flags & (STEP_CFA_FROM_FP | STEP_FP_FROM_FP)) ||
                      (outer->needs_fp && !(flags & (STEP_FP_SAVED | STEP_FP_LOST)));
    level->frame = 0;
    return level;
}

/* The rule for a return address. `rule` is a guess at it, or NULL. `checked` is the last module
 * that this walk has found to be still loaded, which need not be checked again. */
INLINE struct rule *rule_for(struct module_reporter *reporter, struct rule *rule,
                             uintptr_t return_address, const struct module **checked) {
    if ((!rule || rule->return_address != return_address) &&
        !(rule = rule_recall(reporter, return_address)))
        return NULL;
    if (unlikely(rule->may_go_stale) && (!*checked || rule->module != *checked)) {
        if (!rule_still_applies(rule) && !(rule = rule_learn(reporter, return_address)))
            return NULL;
        *checked = rule->module;
    }
    return rule;
}

struct level *unwind(struct walker *walker, struct module_reporter *reporter,
                     const struct registers *caller) {
    struct level *const none = walker->levels;
    struct registers frame = *caller;
    struct stack_window window = window_from(&walker->stack, frame.sp);
    bool is_own = !window.is_foreign;
    /* The innermost level of the previous stack that this walk may still meet. */
    struct level *known = likely(is_own && walker->is_reusable) ? none + walker->depth : none;
    const struct module *checked = NULL;
    /* A walk is whole if it ends where the rules say that the stack does. One that was cut at the
     * greatest depth, or by a failed read, might go further next time, so it is not reused. */
    bool is_whole = false, has_stepped = true;
    uint32_t count = 0;
    for (; count < MAX_STACK_DEPTH && has_stepped; count++) {
        uintptr_t return_address = without_signature(frame.return_address);
        while (known > none && known->sp < frame.sp) known--;
        if (known->sp == frame.sp && known->rule->return_address == return_address &&
            (!known->needs_fp || known->fp == frame.fp)) {
            struct level *met = known;
            bool may_hold =
                count + (met - none) <= MAX_STACK_DEPTH && modules_still_apply(walker, met);
            known = may_hold ? beyond_change(walker, met) : none;
            if ((is_whole = known == met)) break;
        }
        struct stepped_frame *stepped = &walker->stepped[count];
        struct rule *rule =
            return_address ? rule_for(reporter, stepped->rule, return_address, &checked) : NULL;
        if (unlikely(!rule)) {
            is_whole = !return_address;
            known = none;
            break;
        }
        stepped->rule = rule;
        stepped->sp = frame.sp;
        stepped->fp = frame.fp;
        if (unlikely(!(has_stepped = step_out(&frame, stepped, &window)))) {
            is_whole = !(rule->step.flags & STEP_KNOWN);
            known = none;
        }
    }
    if (!is_whole) known = none;
    if (!has_stepped) known = add_level(walker, known, &walker->stepped[--count], false);
    while (count) known = add_level(walker, known, &walker->stepped[--count], is_own);
    walker->depth = (uint32_t)(known - none);
    walker->is_reusable = is_whole && is_own;
    return known;
}
