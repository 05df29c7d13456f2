#include "rules.h"

#include "../modules/loader.h"

struct latest_rule {
    _Atomic(struct rule *) rule;
};

static struct arena arena = {.limit = 64 << 20};
static struct index rules_by_identity, latest_by_address;
_Atomic(struct rule *) recent_rules[1 << RECENT_BITS];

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

COLD struct rule *rule_learn(struct writer *writer, uintptr_t return_address) {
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
    /* These pair with the acquire loads in rule_recall and rule_recall_slowly. */
    if (latest) store_release(&latest->rule, rule);
    store_release(recent_slot(return_address), rule);
    return rule;
}

struct rule *rule_recall_slowly(struct writer *writer, uintptr_t return_address) {
    struct latest_rule *latest =
        (void *)index_find(&latest_by_address, address_key(return_address));
    /* Pairs with the release store in rule_learn. */
    struct rule *rule = latest ? load_acquire(&latest->rule) : NULL;
    if (!rule) return rule_learn(writer, return_address);
    store_release(recent_slot(return_address), rule); /* pairs with rule_recall */
    return rule;
}

bool rule_still_applies(const struct rule *rule) {
    uintptr_t address = rule->return_address - 1;
    if (rule->module && rule->module->source == SOURCE_LOADER)
        return loader_still_holds(rule->module, address);
    return load_relaxed(&rule->epoch) == load_relaxed(&modules_epoch) && loader_disowns(address);
}

struct rule *rule_of_function(struct writer *writer, const void *function) {
    struct rule *rule = rule_recall(writer, (uintptr_t)function + 1);
    bool is_stale = rule && rule->may_go_stale && !rule_still_applies(rule);
    return is_stale ? rule_learn(writer, (uintptr_t)function + 1) : rule;
}
