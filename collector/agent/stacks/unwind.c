#include "unwind.h"

#include <signal.h>

#include "../generated/generated.h"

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

/* Where the kernel has saved the registers of the code that a signal interrupted. */
struct saved_registers {
    uintptr_t pc, sp, fp, link, rbx;
};

/* `sp` is the stack pointer with which the handler returns. */
static struct saved_registers saved_by_signal(uintptr_t sp UNUSED) {
#if defined(__x86_64__)
    const greg_t *saved = ((const ucontext_t *)sp)->uc_mcontext.gregs;
    return (struct saved_registers){(uintptr_t)&saved[REG_RIP], (uintptr_t)&saved[REG_RSP],
                                    (uintptr_t)&saved[REG_RBP], 0, (uintptr_t)&saved[REG_RBX]};
#elif defined(__aarch64__)
    const mcontext_t *saved = &((const ucontext_t *)(sp + sizeof(siginfo_t)))->uc_mcontext;
    return (struct saved_registers){(uintptr_t)&saved->pc, (uintptr_t)&saved->sp,
                                    (uintptr_t)&saved->regs[29], (uintptr_t)&saved->regs[30], 0};
#else
    return (struct saved_registers){0};
#endif
}

/* Moves `frame` to its caller by an unwind table. False at the end of what can be followed.
 * `link` is the place of the return address if that was still in a register, and otherwise 0. */
INLINE bool step_by_table(struct registers *frame, struct stepped_frame *stepped,
                          struct stack_window *window, uint32_t flags, uintptr_t link) {
    const struct unwind_step *step = &stepped->rule->step;
    uintptr_t cfa = frame->sp + (uintptr_t)step->cfa_offset;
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
    if (link ? cfa < frame->sp : cfa <= frame->sp) return false;
    frame->sp = cfa;
    stepped->return_place = (const uintptr_t *)(link ?: cfa + (uintptr_t)step->return_offset);
    if (link)
        frame->return_address = word_at(stepped->return_place); /* step_over_signal checked it */
    else if (!window_read(window, (uintptr_t)stepped->return_place, &frame->return_address))
        return false;
    frame->return_address = without_signature(frame->return_address);
    return true;
}

/* Where a walk has got to. The rare kinds of step work on a copy of it in this form, so that the
 * common ones can keep it in the processor's registers. */
struct position {
    struct registers frame;
    struct stack_window window;
    bool prevents_reuse; /* the step has left the stack, or used a word of an inner frame */
};

static bool step_over_signal(struct position *at, struct stepped_frame *stepped,
                             struct thread_stack *stack) {
    struct saved_registers saved = saved_by_signal(at->frame.sp);
    uintptr_t pc, sp, link;
    if (!window_read(&at->window, saved.pc, &pc) || !window_read(&at->window, saved.sp, &sp) ||
        !window_read(&at->window, saved.fp, &at->frame.fp) ||
        (saved.link && !window_read(&at->window, saved.link, &link)))
        return false;
    stepped->return_place = (const uintptr_t *)saved.pc;
    stepped->cfa_place = (const uintptr_t *)saved.sp;
    stepped->fp_place = (const uintptr_t *)saved.fp;
    if (sp <= at->frame.sp || !window_holds(&at->window, sp)) {
        at->prevents_reuse = true;
        at->window = window_after_signal(stack, sp);
    }
    at->frame.return_address = pc | EXACT_ADDRESS;
    at->frame.sp = sp;
    return at->window.start;
}

/* On aarch64 a frame record may lie anywhere in its frame, so it does not tell where the caller's
 * frame begins. The caller's table says where its own record lies, and `fp` points to that. */
static bool find_callers_stack_pointer(struct registers *frame UNUSED,
                                       const struct unwind_step *caller UNUSED) {
#ifdef __aarch64__
    if (!(caller->flags & STEP_KNOWN) || caller->flags & STEP_CFA_FROM_FP) return true;
    uintptr_t sp = frame->fp - (uintptr_t)caller->fp_offset - (uintptr_t)caller->cfa_offset;
    if (!(caller->flags & STEP_FP_SAVED) || caller->flags & FRAME_OF_SIGNAL || sp < frame->sp)
        return false;
    frame->sp = sp;
#endif
    return true;
}

static bool step_by_frame_pointer(struct position *at, struct stepped_frame *stepped,
                                  struct module_reporter *reporter) {
    uintptr_t fp = at->frame.fp, record[2];
    if (fp < at->frame.sp || fp % sizeof fp || !window_read_guess(&at->window, fp, record))
        return false;
    stepped->fp_place = (const uintptr_t *)fp;
    stepped->return_place = stepped->fp_place + 1;
    at->frame = (struct registers){without_signature(record[1]), fp + sizeof record, record[0]};
    if (at->frame.return_address & EXACT_ADDRESS) return false;
    const struct rule *caller = rule_recall_guess(reporter, at->frame.return_address);
    if (!caller) return false;
    /* A table would lead on from any word that points into its function, to frames that are not
     * there. */
    const uint32_t kind = STEP_KNOWN | FRAME_BY_POINTER | FRAME_FOLLOWS_NO_CALL;
    return (caller->step.flags & kind) != (STEP_KNOWN | FRAME_FOLLOWS_NO_CALL) &&
           find_callers_stack_pointer(&at->frame, &caller->step);
}

/* So few frames need rbx that a walk does not follow it. This finds the nearest inner frame that
 * has saved it, and returns that place, or 0. */
static uintptr_t place_of_rbx(const struct stepped_frame *first,
                              const struct stepped_frame *frame) {
    while (frame-- > first) {
        const struct rule *rule = frame->rule;
        if (rule->step.flags & FRAME_OF_SIGNAL) return saved_by_signal(frame->sp).rbx;
        if (rule->step.flags & FRAME_BY_POINTER) break;
        struct frame_description found = eh_frame_describe(&rule->module->unwind, rule->address);
        if (!found.keeps_rbx)
            return found.rbx_offset ? frame[1].sp + (uintptr_t)found.rbx_offset : 0;
    }
    return 0;
}

static bool step_from_rbx(struct position *at, struct stepped_frame *stepped, uintptr_t place) {
    uintptr_t rbx;
    at->prevents_reuse = true;
    if (!place || !window_read(&at->window, place, &rbx) || rbx < at->frame.sp) return false;
    at->frame.sp = rbx;
    return step_by_table(&at->frame, stepped, &at->window, stepped->rule->step.flags, 0);
}

enum { RARE_STEPS = FRAME_BY_POINTER | FRAME_OF_SIGNAL | STEP_RETURN_IN_LINK | STEP_CFA_FROM_RBX };

static __attribute__((noinline)) bool step_rarely(struct position *at, struct walker *walker,
                                                  struct stepped_frame *stepped,
                                                  struct module_reporter *reporter) {
    uint32_t flags = stepped->rule->step.flags;
    if (flags & FRAME_BY_POINTER) return step_by_frame_pointer(at, stepped, reporter);
    if (flags & FRAME_OF_SIGNAL) return step_over_signal(at, stepped, &walker->stack);
    if (flags & STEP_CFA_FROM_RBX)
        return step_from_rbx(at, stepped, place_of_rbx(walker->stepped, stepped));
    /* Only a signal's frame has a copy of the link register. */
    return stepped > walker->stepped && stepped[-1].rule->step.flags & FRAME_OF_SIGNAL &&
           step_by_table(&at->frame, stepped, &at->window, flags,
                         saved_by_signal(stepped[-1].sp).link);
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

/* Lists a rule that must be checked before the stack is reused, and returns the list's length. */
INLINE unsigned list_unloadable(struct walker *walker, unsigned count, const struct rule *rule) {
    if (rule_is_generated(rule)) {
        unsigned outer = count;
        while (outer && !rule_is_generated(walker->unloadable[outer - 1])) outer--;
        if (!outer) walker->unloadable[count++] = &generated_watch;
    } else if (count && walker->unloadable[count - 1]->module == rule->module) {
        return count;
    }
    walker->unloadable[count] = rule;
    return count + 1;
}

/* Whether the step out of a frame needs the caller's frame pointer, even if no outer frame does. */
INLINE bool step_uses_callers_fp(uint32_t flags UNUSED) {
#ifdef __aarch64__
    return flags & FRAME_BY_POINTER; /* see find_callers_stack_pointer */
#else
    return false;
#endif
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
        if (unlikely(outer->needs_fp || step_uses_callers_fp(flags)) && flags & STEP_FP_SAVED)
            walker->words[words++] =
                (struct stack_word){stepped->fp_place, word_at(stepped->fp_place)};
        if (unlikely(flags & STEP_CFA_INDIRECT))
            walker->words[words++] =
                (struct stack_word){stepped->cfa_place, word_at(stepped->cfa_place)};
    }
    if (unlikely(rule->may_go_stale)) unloadable = list_unloadable(walker, unloadable, rule);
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

/* What a walk has found to be up to date, and need not check again. */
struct checked {
    const struct module *module; /* the last one */
    bool generated_code;
};

/* The rule for a return address. `rule` is a guess at it, or NULL. */
INLINE struct rule *rule_for(struct module_reporter *reporter, struct rule *rule,
                             uintptr_t return_address, struct checked *checked) {
    if ((!rule || rule->return_address != return_address) &&
        !(rule = rule_recall(reporter, return_address)))
        return NULL;
    if (likely(!rule->may_go_stale)) return rule;
    if (!rule_is_generated(rule)) {
        if (rule->module == checked->module) return rule;
    } else if (!checked->generated_code) {
        checked->generated_code = generated_still_applies(&generated_watch);
    }
    /* Whatever lay in no module may have been a wrong guess. */
    if (!rule_still_applies(rule) &&
        !(rule = rule_learn(reporter, return_address, rule_is_generated(rule))))
        return NULL;
    checked->module = rule->module;
    return rule;
}

/* Whether the last of `count` stepped frames is the first of its thread or fiber. */
static bool is_start(const struct stepped_frame *stepped, uint32_t count, bool is_foreign) {
    uint32_t flags = stepped[count - 1].rule->step.flags;
    if (is_foreign) return flags & (FRAME_MAY_BE_START | FRAME_MAY_START_FIBER);
    /* A wrong guess may have led to a pointer to a function, which looks like a fiber's start. */
    bool is_guessed = count > 1 && stepped[count - 2].rule->step.flags & FRAME_BY_POINTER;
    return flags & FRAME_MAY_BE_START && !(is_guessed && flags & FRAME_FOLLOWS_NO_CALL);
}

/* For a walk that can go no further: drops the last frames if they may not be frames at all, and
 * sets `is_truncated`. Returns how many are left. */
static __attribute__((noinline)) uint32_t settle_end(struct walker *walker, uint32_t count,
                                                     bool is_foreign) {
    while ((walker->is_truncated = !count || !is_start(walker->stepped, count, is_foreign)) &&
           count > 1 && walker->stepped[count - 1].rule->step.flags & FRAME_FOLLOWS_NO_CALL)
        count--;
    return count;
}

/* A return address of 0 marks the start of a fiber. But a wrong table can lead to any word, and
 * then mostly to a stack pointer that is not aligned as at a call. */
INLINE bool is_marked_start(const struct registers *frame, bool is_foreign) {
    return !frame->return_address && (is_foreign || frame->sp % 16 == 0);
}

struct level *unwind(struct walker *walker, struct module_reporter *reporter,
                     const struct registers *caller) {
    struct level *const none = walker->levels;
    struct registers frame = *caller;
    frame.return_address = without_signature(frame.return_address);
    struct stack_window window = window_from(&walker->stack, frame.sp);
    bool is_own = !window.is_foreign;
    /* The innermost level of the previous stack that this walk may still meet. */
    struct level *known = likely(is_own && walker->is_reusable) ? none + walker->depth : none;
    struct checked checked = {0};
    uint32_t count = 0;
    bool has_stepped = true;
    for (; count < MAX_STACK_DEPTH; count++) {
        while (known > none && known->sp < frame.sp) known--;
        if (known->sp == frame.sp && known->rule->return_address == frame.return_address &&
            (!known->needs_fp || known->fp == frame.fp)) {
            struct level *met = known;
            bool may_hold =
                count + (met - none) <= MAX_STACK_DEPTH && modules_still_apply(walker, met);
            known = may_hold ? beyond_change(walker, met) : none;
            if (known == met) goto add_inner_levels;
        }
        struct stepped_frame *stepped = &walker->stepped[count];
        struct rule *rule = rule_for(reporter, stepped->rule, frame.return_address, &checked);
        if (unlikely(!rule)) break;
        stepped->rule = rule;
        stepped->sp = frame.sp;
        stepped->fp = frame.fp;
        uint32_t flags = rule->step.flags;
        /* Most frames have no other flag. A branch lets the processor guess that and go on, where a
         * conditional move would make it wait for the frame pointer. */
        if (flags == STEP_KNOWN) {
            if (likely(step_by_table(&frame, stepped, &window, STEP_KNOWN, 0))) continue;
        } else if (likely((flags & (STEP_KNOWN | RARE_STEPS)) == STEP_KNOWN)) {
            if (likely(step_by_table(&frame, stepped, &window, flags, 0))) continue;
        } else if (flags & STEP_KNOWN) {
            struct position at = {frame, window, false};
            bool may_go_on = step_rarely(&at, walker, stepped, reporter);
            frame = at.frame;
            window = at.window;
            if (at.prevents_reuse) is_own = false, known = none;
            if (may_go_on) continue;
        }
        has_stepped = false;
        count++;
        break;
    }

    /* The walk has not met the previous stack. It can be reused if it ends where a rule or a listed
     * word says so. One that was cut at the greatest depth, or by a failed read, might go further
     * next time. */
    if (has_stepped && count && is_marked_start(&frame, window.is_foreign)) {
        walker->is_truncated = false;
        walker->is_reusable = is_own;
    } else {
        bool is_final = !has_stepped && !(walker->stepped[count - 1].rule->step.flags & STEP_KNOWN);
        uint32_t walked = count;
        count = settle_end(walker, count, window.is_foreign);
        walker->is_truncated |= has_stepped && walked == MAX_STACK_DEPTH;
        walker->is_reusable = is_own && is_final && count == walked;
    }
    /* The same frames make another site if they are truncated. */
    none->hash = walker->is_truncated;
    known = has_stepped ? none : add_level(walker, none, &walker->stepped[--count], false);
add_inner_levels:
    while (count) known = add_level(walker, known, &walker->stepped[--count], is_own);
    walker->depth = (uint32_t)(known - none);
    return known;
}
