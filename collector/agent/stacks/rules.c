#include "rules.h"

#include "../modules/loader.h"

/* Of all the rules that an address has had, the one that was learned last. */
struct latest_rule {
    _Atomic(struct rule *) rule;
};

/* A just-in-time compiler makes new addresses for as long as it runs. Past this many, stacks end
 * before such a frame, which leaves most of the table of locations to the program's own code. */
enum { MOST_GENERATED_RULES = 1 << 16 };
static _Atomic uint32_t generated_rules;

static struct arena arena = {.limit = 64 << 20};
static struct index rules_by_identity, latest_by_address;
_Atomic(struct rule *) recent_rules[1 << RECENT_BITS];

static struct rule *make_rule(struct module *module, uintptr_t return_address, uint64_t identity) {
    if (!module && load_relaxed(&generated_rules) >= MOST_GENERATED_RULES) return NULL;
    add_relaxed(&generated_rules, !module);
    struct rule *rule = arena_take(&arena, sizeof *rule);
    if (!rule) return NULL;
    rule->return_address = return_address;
    rule->identity = identity;
    rule->module = module;
    rule->may_go_stale = !module || !load_relaxed(&module->permanent);
    if (module && module->source == SOURCE_LOADER) {
        /* One byte back is inside the call. The return address itself is already in the next
         * function if the call is its function's last instruction. */
        rule->step = eh_frame_step(&module->unwind, return_address - 1);
        rule->is_agent = module_holds(module, (uintptr_t)make_rule, 1);
    }
    return (struct rule *)index_add(&rules_by_identity, &arena, identity, (uintptr_t)rule);
}

COLD struct rule *rule_learn(struct module_reporter *reporter, uintptr_t return_address) {
    uint32_t epoch = load_relaxed(&modules_epoch);
    struct module *module = loader_module_at(reporter, return_address - 1)
                                ?: module_loaded_at(SOURCE_ITT, return_address - 1);
    uint64_t identity = hash_word(hash_word(0, (uintptr_t)module), return_address);
    struct rule *rule = (struct rule *)index_find(&rules_by_identity, identity)
                            ?: make_rule(module, return_address, identity);
    if (!rule) return NULL;
    store_relaxed(&rule->epoch, epoch);
    struct latest_rule *latest =
        index_intern(&latest_by_address, &arena, address_key(return_address), sizeof *latest);
    /* These pair with the acquire loads in rule_recall and rule_recall_slowly. */
    if (latest) store_release(&latest->rule, rule);
    store_release(recent_slot(return_address), rule);
    return rule;
}

struct rule *rule_recall_slowly(struct module_reporter *reporter, uintptr_t return_address) {
    struct latest_rule *latest =
        (void *)index_find(&latest_by_address, address_key(return_address));
    /* Pairs with the release store in rule_learn. */
    struct rule *rule = latest ? load_acquire(&latest->rule) : NULL;
    if (!rule) return rule_learn(reporter, return_address);
    store_release(recent_slot(return_address), rule); /* pairs with rule_recall */
    return rule;
}

bool rule_still_applies(const struct rule *rule) {
    uintptr_t address = rule->return_address - 1;
    if (rule->module && rule->module->source == SOURCE_LOADER)
        return loader_still_holds(rule->module, address);
    return load_relaxed(&rule->epoch) == load_relaxed(&modules_epoch) && loader_disowns(address);
}

struct rule *rule_of_function(struct module_reporter *reporter, const void *function) {
    struct rule *rule = rule_recall(reporter, (uintptr_t)function + 1);
    bool is_stale = rule && rule->may_go_stale && !rule_still_applies(rule);
    return is_stale ? rule_learn(reporter, (uintptr_t)function + 1) : rule;
}
