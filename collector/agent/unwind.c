#include "unwind.h"

#include "loader.h"
#include "stack_window.h"
#include "writer.h"

/* The rule that was last right for a return address. */
struct latest_rule {
    _Atomic(struct rule *) rule;
};

static struct arena arena = {.limit = 64 << 20};
static struct index rules_by_identity, latest_by_address;
static struct rule no_rule;

/* In front of `latest_by_address`, which takes three dependent loads. */
enum { RECENT_BITS = 13 };
static _Atomic(struct rule *) recent_rules[1 << RECENT_BITS];

void walker_reset(struct walker *walker) {
    for (size_t depth = 0; depth < MAX_STACK_DEPTH; depth++) walker->rules[depth] = &no_rule;
    walker->stack = (struct thread_stack){0};
}

/* One multiplication by an odd number: distinct addresses keep distinct keys. */
INLINE uint64_t address_key(uintptr_t address) { return address * 0x9e3779b97f4a7c15ULL; }

INLINE _Atomic(struct rule *) *recent_slot(uintptr_t return_address) {
    return &recent_rules[address_key(return_address) >> (64 - RECENT_BITS)];
}

static struct rule *make_rule(struct module *module, uintptr_t return_address, uint64_t identity) {
    struct rule *rule = arena_take(&arena, sizeof *rule);
    if (!rule) return NULL;
    rule->return_address = return_address;
    rule->identity = identity;
    rule->module = module;
    rule->may_go_stale = !module || !load_relaxed(&module->permanent);
    if (module && module->source == SOURCE_LOADER) {
        /* A call that does not return can be a function's last instruction. */
        rule->step = eh_frame_step(&module->unwind, return_address - 1);
        rule->is_agent = module_holds(module, (uintptr_t)make_rule, 1);
    }
    return (struct rule *)index_add(&rules_by_identity, &arena, identity, (uintptr_t)rule);
}

COLD static struct rule *learn(struct writer *writer, uintptr_t return_address) {
    uint32_t epoch = load_relaxed(&modules_epoch);
    struct module *module = loader_module_at(writer, return_address - 1)
                                ?: module_loaded_at(SOURCE_ITT, return_address - 1);
    uint64_t identity = hash_word(hash_word(0, (uintptr_t)module), return_address);
    struct rule *rule = (struct rule *)index_find(&rules_by_identity, identity)
                            ?: make_rule(module, return_address, identity);
    if (!rule) return NULL;
    store_relaxed(&rule->epoch, epoch);
    struct latest_rule *latest =
        index_intern(&latest_by_address, &arena, address_key(return_address), sizeof *latest);
    /* These pair with the acquire loads in recall. */
    if (latest) store_release(&latest->rule, rule);
    store_release(recent_slot(return_address), rule);
    return rule;
}

/* Its acquire loads pair with the release stores here and in learn. */
INLINE struct rule *recall(struct writer *writer, uintptr_t return_address) {
    struct rule *rule = load_acquire(recent_slot(return_address));
    if (likely(rule && rule->return_address == return_address)) return rule;
    struct latest_rule *latest =
        (void *)index_find(&latest_by_address, address_key(return_address));
    if (!latest || !(rule = load_acquire(&latest->rule))) return learn(writer, return_address);
    store_release(recent_slot(return_address), rule);
    return rule;
}

static bool still_applies(const struct rule *rule) {
    uintptr_t address = rule->return_address - 1;
    if (rule->module && rule->module->source == SOURCE_LOADER)
        return loader_still_holds(rule->module, address);
    return load_relaxed(&rule->epoch) == load_relaxed(&modules_epoch) && loader_disowns(address);
}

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
INLINE bool step_out(struct caller *frame, const struct unwind_step *step,
                     struct stack_window *window) {
    uintptr_t cfa = frame->sp + (uintptr_t)step->cfa_offset;
    uint32_t flags = step->flags;
    /* Branches, not selects: the next frame's address then does not wait for these loads. */
    if (flags != STEP_KNOWN) {
        if (!(flags & STEP_KNOWN)) return false;
        if (flags & STEP_CFA_FROM_FP) cfa = frame->fp + (uintptr_t)step->cfa_offset;
        if (unlikely(flags & STEP_CFA_INDIRECT) && !window_read(window, cfa, &cfa)) return false;
        if (flags & STEP_FP_SAVED) {
            uintptr_t base = unlikely(flags & STEP_FP_FROM_FP) ? frame->fp : cfa;
            if (!window_read(window, base + (uintptr_t)step->fp_offset, &frame->fp)) return false;
        } else if (unlikely(flags & STEP_FP_LOST)) {
            frame->fp = 0;
        }
    }
    if (cfa <= frame->sp) return false;
    frame->sp = cfa;
    return window_read(window, cfa + (uintptr_t)step->return_offset, &frame->return_address);
}

struct stack unwind(struct writer *writer, const struct caller *caller) {
    struct rule **rules = writer->walker.rules;
    struct caller frame = *caller;
    struct stack_window window = window_from(&writer->walker.stack, frame.sp);
    const struct module *checked = NULL;
    uint64_t hash = 0;
    uint32_t depth = 0;
    while (depth < MAX_STACK_DEPTH) {
        uintptr_t return_address = without_signature(frame.return_address);
        if (unlikely(!return_address)) break;
        struct rule *rule = rules[depth];
        if (rule->return_address != return_address) {
            if (!(rule = recall(writer, return_address))) break;
            rules[depth] = rule;
        }
        if (unlikely(rule->may_go_stale) && (!checked || rule->module != checked)) {
            if (!still_applies(rule) && !(rule = learn(writer, return_address))) break;
            rules[depth] = rule;
            checked = rule->module;
        }
        hash = (hash << 23 | hash >> 41) * 0xd6e8feb86659fd93ULL + rule->identity;
        depth++;
        if (!step_out(&frame, &rule->step, &window)) break;
    }
    return (struct stack){hash, depth};
}

struct rule *rule_of_function(struct writer *writer, const void *function) {
    struct rule *rule = recall(writer, (uintptr_t)function + 1);
    if (rule && rule->may_go_stale && !still_applies(rule))
        return learn(writer, (uintptr_t)function + 1);
    return rule;
}
