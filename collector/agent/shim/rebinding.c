/* Leads a program's calls of an allocator's own functions, such as mallocx, to their hooks.
 *
 * These hooks cannot be exported as malloc's is. Programs test for an allocator by looking for its
 * functions, often through a weak symbol, which the loader binds before any code of ours can run.
 * They would find jemalloc in every process. So the agent exports none of them, and where it finds
 * such an allocator among the libraries that the program started with, it changes two things:
 *
 * - The addresses that the loader has already stored in each module.
 * - The allocator's symbol table, from which the loader takes all later answers: for lazy binding,
 *   for libraries that are opened later, and for dlsym. */
#include <stdlib.h>
#include <string.h>

#include "../modules/dynamic.h"
#include "shim.h"

static const enum hook_id allocator_hooks[] = {ALLOCATOR_HOOKS(HOOK_ID)};

struct search {
    /* A library that comes before the agent is not hooked, and neither is its malloc. */
    bool is_past_agent;
    bool has_found_allocator;
    /* For each hook, whether the loader will go on giving out the original function. */
    bool is_symbol_unchanged[HOOK_COUNT];
};

static void *function_of(const struct dynamic_module *module, const char *name) {
    ElfW(Sym) *symbol = dynamic_find_function(module, name);
    return symbol ? (void *)(module->bias + symbol->st_value) : NULL;
}

static bool is_allocator(const struct dynamic_module *module, struct search *search) {
    if (dynamic_holds(module, hooks)) search->is_past_agent = true;
    return search->is_past_agent &&
           (function_of(module, "mallocx") || function_of(module, "tc_malloc") ||
            function_of(module, "mi_malloc"));
}

static void look_for_allocator(const struct dynamic_module *module, void *context) {
    struct search *search = context;
    search->has_found_allocator |= is_allocator(module, search);
}

bool shim_has_allocator_to_rebind(void) {
    struct search search = {0};
    dynamic_each_module(look_for_allocator, &search);
    return search.has_found_allocator;
}

void shim_find_mimalloc_queries(const struct dynamic_module *module) {
    mimalloc_queries = (struct mimalloc_queries){
        .is_in_heap_region = function_of(module, "mi_is_in_heap_region"),
        .backing_heap = function_of(module, "mi_heap_get_backing"),
        .visit_blocks = function_of(module, "mi_heap_visit_blocks"),
    };
}

static void redirect_symbols(const struct dynamic_module *module, void *context) {
    struct search *search = context;
    if (!is_allocator(module, search)) return;
    search->has_found_allocator = true;
    if (!next_definitions[HOOK_mi_malloc]) shim_find_mimalloc_queries(module);
    for (size_t i = 0; i < LENGTH(allocator_hooks); i++) {
        enum hook_id id = allocator_hooks[i];
        ElfW(Sym) *symbol = dynamic_find_function(module, hooks[id].name);
        if (!symbol || next_definitions[id]) continue;
        next_definitions[id] = (void *)(module->bias + symbol->st_value);
        /* The loader adds the module's bias to this value, modulo 2^64. */
        search->is_symbol_unchanged[id] = !dynamic_write(
            module, &symbol->st_value, (uintptr_t)hooks[id].replacement - module->bias);
    }
}

/* HOOK_COUNT if this is no allocator's function, or not one that this process has. */
static enum hook_id hook_of(const struct binding *binding) {
    for (size_t i = 0; i < LENGTH(allocator_hooks); i++) {
        enum hook_id id = allocator_hooks[i];
        if (!next_definitions[id]) continue;
        /* A large program has very many bindings, so the cheap test comes first. */
        bool may_match = binding->is_pending ? *binding->name == *hooks[id].name
                                             : *binding->slot == (uintptr_t)next_definitions[id];
        if (may_match && strcmp(binding->name, hooks[id].name) == 0) return id;
    }
    return HOOK_COUNT;
}

static void rebind(const struct dynamic_module *module, const struct binding *binding,
                   void *context) {
    const struct search *search = context;
    enum hook_id id = hook_of(binding);
    if (id == HOOK_COUNT) return;
    /* An allocator's functions call one another, and its free may be built on any of them. Those
     * inner calls must keep going to the originals, or a block would be counted twice. */
    bool is_inner =
        dynamic_holds(module, next_definitions[id]) || dynamic_holds(module, NEXT(free));
    bool is_done;
    if (is_inner)
        is_done = !binding->is_pending ||
                  dynamic_write(module, binding->slot, (uintptr_t)next_definitions[id]);
    else if (binding->is_pending)
        is_done = !search->is_symbol_unchanged[id];
    else
        is_done = dynamic_write(module, binding->slot, (uintptr_t)hooks[id].replacement);
    if (!is_done) session_add_flags(SEGMENT_SHIM_BYPASSED);
}

static void rebind_module(const struct dynamic_module *module, void *search) {
    dynamic_each_binding(module, rebind, search);
}

void shim_rebind_allocators(void) {
    struct search search = {0};
    dynamic_each_module(redirect_symbols, &search);
    if (search.has_found_allocator) dynamic_each_module(rebind_module, &search);
}
