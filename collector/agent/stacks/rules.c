#include "rules.h"

#include "../generated/generated.h"
#include "../modules/loader.h"

/* Of all the rules that an address has had, the one that was learned last. */
struct latest_rule {
    _Atomic(struct rule *) rule;
};

static struct arena arena = {.limit = 64 << 20};
static struct index rules_by_identity, latest_by_address;
_Atomic(struct rule *) recent_rules[1 << RECENT_BITS];

static struct rule *rule_in_module(struct module *module, uintptr_t return_address) {
    uint64_t identity = hash_word(hash_word(0, (uintptr_t)module), return_address);
    struct rule *rule = (struct rule *)index_find(&rules_by_identity, identity);
    if (rule || !(rule = arena_take(&arena, sizeof *rule))) return rule;
    struct frame_plan plan = plan_in_module(module, return_address);
    rule->return_address = return_address;
    rule->address = plan.address;
    rule->identity = identity;
    rule->step = plan.step;
    rule->module = module;
    rule->may_go_stale = !load_relaxed(&module->permanent);
    rule->is_agent = module_holds(module, (uintptr_t)rule_in_module, 1);
    return (struct rule *)index_add(&rules_by_identity, &arena, identity, (uintptr_t)rule);
}

static struct rule *latest_rule_at(uintptr_t return_address) {
    struct latest_rule *latest =
        (void *)index_find(&latest_by_address, address_key(return_address));
    /* Pairs with the release store in rule_learn. */
    return latest ? load_acquire(&latest->rule) : NULL;
}

/* Learning a rule reads its module, which only a true return address keeps from being unloaded
 * meanwhile. So a guess must lie in a permanent module, or else follow a call, which the kernel is
 * asked to read. */
static bool may_read_module_of_guess(uintptr_t return_address) {
    struct module *module = module_loaded_at(SOURCE_LOADER, instruction_of(return_address));
    if (module && load_relaxed(&module->permanent)) return true;
    uint32_t flags = plan_in_generated_code(return_address).step.flags;
    return flags && !(flags & FRAME_FOLLOWS_NO_CALL) && !loader_is_removing();
}

COLD struct rule *rule_learn(struct module_reporter *reporter, uintptr_t return_address,
                             bool is_guess) {
    if (!return_address) return NULL;
    uintptr_t address = instruction_of(return_address);
    struct module *module = NULL;
    if (!is_guess || may_read_module_of_guess(return_address))
        module = loader_module_at(reporter, address);
    else if (module_loaded_at(SOURCE_LOADER, address) || !loader_disowns(address))
        return NULL;
    /* A program can also generate code in one of its own variables. */
    struct rule *rule =
        module && module_has_code_at(module, address)
            ? rule_in_module(module, return_address)
            : generated_rule(reporter->session, return_address, latest_rule_at(return_address));
    /* A rule that stands for many addresses is not filed, since there is no end to those. */
    if (!rule || rule->return_address != return_address) return rule;
    struct latest_rule *latest =
        index_intern(&latest_by_address, &arena, address_key(return_address), sizeof *latest);
    /* These pair with the acquire loads in latest_rule_at and rule_recall. */
    if (latest) store_release(&latest->rule, rule);
    store_release(recent_slot(return_address), rule);
    return rule;
}

struct rule *rule_recall_slowly(struct module_reporter *reporter, uintptr_t return_address) {
    struct rule *rule = latest_rule_at(return_address);
    if (!rule) return rule_learn(reporter, return_address, false);
    store_release(recent_slot(return_address), rule); /* pairs with rule_recall */
    return rule;
}

struct rule *rule_recall_guess(struct module_reporter *reporter, uintptr_t return_address) {
    struct rule *rule = load_acquire(recent_slot(return_address)); /* as in rule_recall */
    if (!rule || rule->return_address != return_address) rule = latest_rule_at(return_address);
    if (!rule) return rule_learn(reporter, return_address, true);
    /* Checking the rule would read its module too. */
    return rule->may_go_stale && !rule_is_generated(rule) && loader_is_removing() ? NULL : rule;
}

bool rule_still_applies(const struct rule *rule) {
    return rule_is_generated(rule) ? generated_still_applies(rule)
                                   : loader_still_holds(rule->module, rule->address);
}

struct rule *rule_of_function(struct module_reporter *reporter, const void *function) {
    uintptr_t address = (uintptr_t)function | EXACT_ADDRESS;
    struct rule *rule = rule_recall(reporter, address);
    bool is_stale = rule && rule->may_go_stale && !rule_still_applies(rule);
    return is_stale ? rule_learn(reporter, address, false) : rule;
}
