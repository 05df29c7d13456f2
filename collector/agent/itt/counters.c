/* ITT's counter calls. A program can name a counter by a handle that the agent made, by one that
 * its static part made, or by a string. All three lead to one counter for each domain, name and
 * type. */
#include "../counters.h"
#include "../handles.h"
#include "calls.h"

struct named_counter {
    struct itt_counter handle;
    struct counter counter;
};

/* Stands for every counter that there was no room for. */
static struct named_counter other = {
    .handle = {.name = "other", .type = COUNTER_U64},
    .counter = {.name = "other", .domain = "", .type = COUNTER_U64},
};

static struct named_counter *intern(const char *name, const char *domain, int type) {
    domain = domain ?: "";
    uint64_t key = hash_text(hash_text(hash_word(HANDLE_COUNTER, (uint64_t)type), domain), name);
    struct named_counter *named = handle_find(key);
    if (!named && (name = handle_text(name)) && (domain = handle_text(domain))) {
        size_t width = width_of(type);
        struct named_counter draft = {
            .handle = {.name = name, .domain = domain, .type = type},
            .counter =
                {name, domain, width ? (enum counter_type)type : COUNTER_U64, width, {0}, NULL},
        };
        named = handle_add(key, &draft, sizeof draft);
    }
    named = named ?: &other;
    /* Pairs with the acquire load in counter_behind. */
    store_release(&named->handle.counter, &named->counter);
    counter_open(&named->counter);
    return named;
}

/* Returns the counter that a handle stands for, and remembers it in the handle's `link`. The agent
 * keeps no pointer to the handle, since the host that owns it can be unloaded. */
INLINE struct counter *counter_behind(_Atomic(struct counter *) *link, const char *name,
                                      const char *domain, int type) {
    /* Pairs with the release stores below and in intern. */
    struct counter *counter = load_acquire(link);
    if (likely(counter)) return counter;
    counter = &intern(name ?: "", domain, type)->counter;
    store_release(link, counter);
    return counter;
}

INLINE struct counter *counter_of(struct itt_counter *handle) {
    return counter_behind(&handle->counter, handle->name, handle->domain, handle->type);
}

__attribute__((noinline)) static void step_handle_slowly(struct itt_counter *handle,
                                                         enum counter_value which, uint64_t step) {
    counter_add_slowly(counter_of(handle), which, step);
}

__attribute__((noinline)) static void step_named_slowly(struct itt_string *name,
                                                        enum counter_value which, uint64_t step) {
    counter_add_slowly(counter_behind(&name->counter, name->text, NULL, COUNTER_U64), which, step);
}

/* The relaxed loads here and in step_named are enough: the fast path only compares the pointer, and
 * reads nothing through it. */
INLINE void step_handle(struct itt_counter *handle, enum counter_value which, uint64_t step) {
    if (likely(handle) && !counter_add_fast(load_relaxed(&handle->counter), which, step))
        step_handle_slowly(handle, which, step);
}

/* A counter that is named by a string is in the domain "". ITT uses the domain argument only to
 * switch the call on and off. */
INLINE void step_named(const struct itt_domain *domain, struct itt_string *name,
                       enum counter_value which, uint64_t step) {
    if (!name || (domain && !domain->enabled)) return;
    if (!counter_add_fast(load_relaxed(&name->counter), which, step))
        step_named_slowly(name, which, step);
}

void itt_adopt_counters(struct itt_counter *first) {
    for (struct itt_counter *handle = first; handle; handle = handle->next) counter_of(handle);
}

/* Of ITT's types of context that hold text, the even ones are Windows's wide forms, and are
 * ignored. */
static void bind_context(struct itt_counter *handle, int type, const void *value) {
    bool is_text = type <= CONTEXT_LAST_TEXT;
    if (!handle || !value || type < 1 || type >= CONTEXT_TYPES || (is_text && type % 2 == 0))
        return;
    counter_describe(counter_of(handle), type,
                     is_text ? (uintptr_t)itt_string_handle_create(value)->text
                             : *(const uint64_t *)value);
}

void itt_adopt_contexts(const struct itt_early_context *first) {
    for (const struct itt_early_context *early = first; early; early = early->next)
        bind_context(early->counter, early->type,
                     early->type <= CONTEXT_LAST_TEXT ? (const void *)early->text : &early->number);
}

void itt_bind_context_metadata_to_counter(struct itt_counter *handle, size_t count,
                                          const struct itt_context *contexts) {
    for (size_t i = 0; contexts && i < count; i++)
        bind_context(handle, contexts[i].type, contexts[i].value);
}

struct itt_counter *itt_counter_create_typed(const char *name, const char *domain, int type) {
    return name ? &intern(name, domain, type)->handle : NULL;
}

struct itt_counter *itt_counter_create(const char *name, const char *domain) {
    return itt_counter_create_typed(name, domain, COUNTER_U64);
}

struct itt_counter *itt_counter_create_v3(const struct itt_domain *domain, const char *name,
                                          int type) {
    return itt_counter_create_typed(name, domain ? domain->name : NULL, type);
}

void itt_counter_destroy(struct itt_counter *handle) {
    if (handle) counter_destroy(counter_of(handle));
}

void itt_counter_set_value(struct itt_counter *handle, const void *value) {
    if (handle) counter_set(counter_of(handle), value);
}

void itt_counter_set_value_ex(struct itt_counter *handle, void *clock UNUSED, uint64_t time UNUSED,
                              const void *value) {
    itt_counter_set_value(handle, value);
}

void itt_counter_inc(struct itt_counter *handle) { step_handle(handle, COUNTER_INCREMENTS, 1); }

void itt_counter_dec(struct itt_counter *handle) { step_handle(handle, COUNTER_DECREMENTS, 1); }

void itt_counter_inc_delta(struct itt_counter *handle, uint64_t step) {
    step_handle(handle, COUNTER_INCREMENTS, step);
}

void itt_counter_dec_delta(struct itt_counter *handle, uint64_t step) {
    step_handle(handle, COUNTER_DECREMENTS, step);
}

void itt_counter_inc_v3(const struct itt_domain *domain, struct itt_string *name) {
    step_named(domain, name, COUNTER_INCREMENTS, 1);
}

void itt_counter_dec_v3(const struct itt_domain *domain, struct itt_string *name) {
    step_named(domain, name, COUNTER_DECREMENTS, 1);
}

void itt_counter_inc_delta_v3(const struct itt_domain *domain, struct itt_string *name,
                              uint64_t step) {
    step_named(domain, name, COUNTER_INCREMENTS, step);
}

void itt_counter_dec_delta_v3(const struct itt_domain *domain, struct itt_string *name,
                              uint64_t step) {
    step_named(domain, name, COUNTER_DECREMENTS, step);
}
