/* Remembers, for each return address, which module it is in and how to step out of its frame.
 *
 * Finding the step takes a search and a small interpreter (steps.h), so it is done once for each
 * return address, and the answer is kept as a rule that all threads share.
 *
 * An address alone does not identify code: after dlclose, another library may be mapped in the
 * same place, and a just-in-time compiler reuses its memory all the time. So a rule belongs to an
 * address in one module or in one piece of generated code, and a rule whose code can be replaced is
 * checked before it is used. */
#pragma once

#include "steps.h"

/* What is known about one return address in one piece of code. Never freed. */
struct rule {
    uintptr_t return_address; /* with EXACT_ADDRESS if a signal interrupted the frame */
    uint64_t identity;        /* a hash of the address and the code */
    struct unwind_step step;
    struct module *module; /* NULL for generated code, unless ITT has reported it as a module */
    bool may_go_stale;     /* whether other code can come to be at this address */
    bool is_agent;         /* the agent's own frames are left out of sites */
    /* For generated code: the value of generated_epoch when the rule was last known to be right. */
    _Atomic uint32_t epoch;
    struct record_cache location; /* its record in the segment */
    uintptr_t address;            /* inside the frame's current instruction */
};

INLINE bool rule_is_generated(const struct rule *rule) {
    return rule->step.flags & FRAME_IS_GENERATED;
}

enum { RECENT_BITS = 13 };

/* A cache with one slot for each hash of an address. It spares most lookups the index of all
 * addresses, which takes several loads in a row. */
SHARED _Atomic(struct rule *) recent_rules[1 << RECENT_BITS];

/* A hash of an address. Multiplying by an odd number never gives two addresses the same one. */
INLINE uint64_t address_key(uintptr_t address) { return address * 0x9e3779b97f4a7c15ULL; }

INLINE _Atomic(struct rule *) *recent_slot(uintptr_t return_address) {
    return &recent_rules[address_key(return_address) >> (64 - RECENT_BITS)];
}

/* The next four functions return NULL for address 0, and if there is no room for a rule. rule_learn
 * finds the module that is at the address now, and that module's rule. `is_guess` says that the
 * word may be no return address. */
struct rule *rule_learn(struct module_reporter *reporter, uintptr_t return_address, bool is_guess);
struct rule *rule_recall_slowly(struct module_reporter *reporter, uintptr_t return_address);

/* The rule that was last used for the address. It may be stale. */
INLINE struct rule *rule_recall(struct module_reporter *reporter, uintptr_t return_address) {
    /* Pairs with the release stores in rules.c. */
    struct rule *rule = load_acquire(recent_slot(return_address));
    return likely(rule && rule->return_address == return_address)
               ? rule
               : rule_recall_slowly(reporter, return_address);
}

/* Like rule_recall, for a word that may be no return address at all. */
struct rule *rule_recall_guess(struct module_reporter *reporter, uintptr_t return_address);

/* A rule whose location is the start of a function, for a task that is named by its function. */
struct rule *rule_of_function(struct module_reporter *reporter, const void *function);

/* Whether the code at the address is still the rule's. Needed only if it `may_go_stale`. */
bool rule_still_applies(const struct rule *rule);
