/* Remembers, for each return address, its module and how to step out of its frame. */
#pragma once

#include "../session.h"
#include "eh_frame.h"

/* What is known about one return address in one module. Never freed. */
struct rule {
    uintptr_t return_address;
    uint64_t identity;
    struct unwind_step step;
    struct module *module; /* NULL: generated code that nobody reported */
    bool may_go_stale;
    bool is_agent;
    /* For code that is not the loader's: the modules' epoch at which the rule was last right. */
    _Atomic uint32_t epoch;
    struct record_cache location;
};

enum { RECENT_BITS = 13 };

/* In front of the index of all addresses, which takes three dependent loads. */
SHARED _Atomic(struct rule *) recent_rules[1 << RECENT_BITS];

/* One multiplication by an odd number: distinct addresses keep distinct keys. */
INLINE uint64_t address_key(uintptr_t address) { return address * 0x9e3779b97f4a7c15ULL; }

INLINE _Atomic(struct rule *) *recent_slot(uintptr_t return_address) {
    return &recent_rules[address_key(return_address) >> (64 - RECENT_BITS)];
}

/* All of these give NULL without memory. */
struct rule *rule_learn(struct writer *writer, uintptr_t return_address);
struct rule *rule_recall_slowly(struct writer *writer, uintptr_t return_address);

/* The rule that was last right for the address. */
INLINE struct rule *rule_recall(struct writer *writer, uintptr_t return_address) {
    /* Pairs with the release stores in rules.c. */
    struct rule *rule = load_acquire(recent_slot(return_address));
    return likely(rule && rule->return_address == return_address)
               ? rule
               : rule_recall_slowly(writer, return_address);
}

/* As if a call returned to the function's second byte. */
struct rule *rule_of_function(struct writer *writer, const void *function);

/* For a rule that `may_go_stale`. */
bool rule_still_applies(const struct rule *rule);
