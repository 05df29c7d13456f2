#include "generated.h"

#include "../modules/loader.h"
#include "jit_lookup.h"
#include "perf_map.h"

/* A JIT makes new addresses for as long as it runs. Past the first limit they all share one rule,
 * which leaves most of the table of locations to the program's own code. The second limit keeps
 * words that only look like return addresses from using up the first. */
enum { MOST_RULES = 1 << 16, MOST_DOUBTFUL_RULES = 1 << 12 };

struct generated_rule {
    struct rule rule;    /* first, so that a pointer to one is a pointer to the other */
    uint64_t method;     /* a hash of what the JIT API said of the address, or 0 */
    bool is_in_variable; /* it lies in the data of one of the loader's modules */
    struct mapped_address in_perf_map;
};

static struct arena arena = {.limit = 16 << 20};
static struct index rules_by_identity;
static _Atomic uint32_t rule_count, doubtful_rule_count;

#define SHARED_RULE(number, ...)                                                                   \
    {.return_address = ANY_GENERATED_ADDRESS,                                                      \
     .address = ANY_GENERATED_ADDRESS,                                                             \
     .identity = (number),                                                                         \
     .step = __VA_ARGS__,                                                                          \
     .may_go_stale = true}

const struct rule generated_watch = SHARED_RULE(1, {.flags = FRAME_IS_GENERATED});
static struct rule no_code = SHARED_RULE(2, {.flags = FRAME_IS_GENERATED | FRAME_FOLLOWS_NO_CALL});
static struct rule past_the_limit =
    SHARED_RULE(3, STEP_BY_FRAME_POINTER(FRAME_IS_GENERATED | FRAME_FOLLOWS_NO_CALL));

/* Changes whenever a module or a method of the JIT API comes or goes. */
static uint32_t generated_epoch(void) { return load_relaxed(&modules_epoch) + jit_changes(); }

static bool is_half_full(struct session *session, enum table_id id) {
    struct table *table = &session->segment.tables[id];
    return load_relaxed(&table->count) > table->capacity / 2;
}

/* Each new address brings new frames and sites too, for all that its code calls. */
static bool has_room(struct session *session) {
    return load_relaxed(&rule_count) < MOST_RULES && !is_half_full(session, TABLE_LOCATIONS) &&
           !is_half_full(session, TABLE_FRAMES) && !is_half_full(session, TABLE_SITES);
}

static struct rule *make_rule(struct session *session, uintptr_t return_address,
                              const struct generated_rule *draft) {
    if (!has_room(session)) {
        add_relaxed(&session->segment.header->unnamed_generated_frames, 1);
        return &past_the_limit;
    }
    struct frame_plan plan = plan_in_generated_code(return_address);
    if (!plan.address) return &no_code;
    if (draft->method) plan.step.flags &= ~(uint32_t)FRAME_FOLLOWS_NO_CALL;
    bool is_doubtful = plan.step.flags & FRAME_FOLLOWS_NO_CALL;
    if (is_doubtful && load_relaxed(&doubtful_rule_count) >= MOST_DOUBTFUL_RULES)
        return &past_the_limit;
    struct generated_rule *made = arena_take(&arena, sizeof *made);
    if (!made) return &past_the_limit;
    add_relaxed(&rule_count, 1);
    add_relaxed(&doubtful_rule_count, is_doubtful);
    *made = *draft;
    made->rule.return_address = return_address;
    made->rule.address = made->in_perf_map.address = plan.address;
    made->rule.step = plan.step;
    made->rule.may_go_stale = true;
    made->is_in_variable = !loader_disowns(plan.address);
    if (!made->method) perf_map_watch(&made->in_perf_map);
    uintptr_t winner = index_add(&rules_by_identity, &arena, made->rule.identity, (uintptr_t)made);
    return winner ? (struct rule *)winner : &past_the_limit;
}

static struct generated_rule *as_generated(const struct rule *rule) {
    return rule && rule_is_generated(rule) && rule->address != ANY_GENERATED_ADDRESS
               ? (struct generated_rule *)rule
               : NULL;
}

static struct rule *find_or_make_rule(struct session *session, uintptr_t return_address,
                                      struct generated_rule *latest) {
    uintptr_t address = instruction_of(return_address);
    struct generated_rule draft = {.rule.module = module_loaded_at(SOURCE_ITT, address),
                                   .method = jit_method_hash(address)};
    if (latest && latest->rule.module == draft.rule.module && latest->method == draft.method &&
        (draft.method || perf_map_still_has(&latest->in_perf_map)))
        return &latest->rule;
    uint64_t version = draft.method;
    if (!draft.method && has_room(session)) {
        draft.in_perf_map.had_map = perf_map_catch_up(session);
        if (latest) version = load_relaxed(&latest->in_perf_map.line);
        store_relaxed(&draft.in_perf_map.line, version);
    }
    draft.rule.identity =
        hash_word(hash_word(hash_word(0, (uintptr_t)draft.rule.module), return_address), version);
    struct generated_rule *earlier = (void *)index_find(&rules_by_identity, draft.rule.identity);
    if (!earlier) return make_rule(session, return_address, &draft);
    /* The same code has come back to this place. */
    store_relaxed(&earlier->in_perf_map.line, load_relaxed(&draft.in_perf_map.line));
    store_relaxed(&earlier->in_perf_map.is_replaced, false);
    return &earlier->rule;
}

struct rule *generated_rule(struct session *session, uintptr_t return_address,
                            struct rule *latest) {
    jit_find_library();
    uint32_t epoch = generated_epoch();
    struct rule *rule = find_or_make_rule(session, return_address, as_generated(latest));
    if (load_relaxed(&rule->epoch) != epoch) store_relaxed(&rule->epoch, epoch);
    return rule;
}

bool generated_still_applies(const struct rule *rule) {
    if (rule == &generated_watch) {
        perf_map_look();
        return true;
    }
    if (load_relaxed(&rule->epoch) != generated_epoch()) return false;
    struct generated_rule *own = as_generated(rule);
    return !own || ((own->method || perf_map_still_has(&own->in_perf_map)) &&
                    (own->is_in_variable || loader_disowns(rule->address)));
}

uint32_t generated_location(struct session *session, const struct rule *rule) {
    const struct generated_rule *own = as_generated(rule);
    struct location_record draft = {
        .module = rule->module ? module_record_id(session, rule->module) : 0,
        .method = own && own->method ? jit_method_name(session, rule->address) : 0,
    };
    /* A method that is compiled again keeps its location, and so its sites. */
    uint64_t key = draft.method ? hash_word(hash_text(0, "method"), draft.method) : 0;
    uint32_t id = key ? (uint32_t)index_find(&session->names, key) : 0;
    if (id) return id;
    if (own && !draft.method) draft.perf_map_bytes = perf_map_note_place(session);
    struct location_record *record;
    if (!(id = table_append(&session->segment, TABLE_LOCATIONS, 1, (void **)&record))) return 0;
    *record = draft;
    /* Pairs with the engine's acquire loads in Reader.read_words: the rest is complete. */
    __atomic_store_n(&record->address, rule->address, __ATOMIC_RELEASE);
    if (key) index_add(&session->names, &session->arena, key, id);
    return id;
}
