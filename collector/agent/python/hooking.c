#include "hooking.h"

#include "arenas.h"
#include "objects.h"

enum { RAW_DOMAIN, MEMORY_DOMAIN, OBJECT_DOMAIN, DOMAINS, MOST_WRAPPERS = 4 };

/* One of the three allocators. */
struct chain {
    struct python_allocator outermost; /* a copy */
    /* The one that wraps no other. NULL if a wrapper is not Python's own. */
    struct python_allocator *innermost;
};

static bool is_interpreters(const struct interpreter *interpreter, const void *address) {
    return module_holds(interpreter->module, (uintptr_t)address, sizeof(struct python_allocator));
}

/* A wrapper's context points to its copy. That of the debug checks has a letter before it. */
static void follow(const struct interpreter *interpreter, int domain, struct chain *chain) {
    interpreter->get_allocator(domain, &chain->outermost);
    struct python_allocator *at = &chain->outermost;
    for (int i = 0; i < MOST_WRAPPERS && is_interpreters(interpreter, at->malloc) &&
                    is_interpreters(interpreter, at->context);
         i++) {
        uintptr_t *words = at->context;
        at = (struct python_allocator *)(words + (*words == (uintptr_t)"rmo"[domain]));
    }
    bool is_known = is_interpreters(interpreter, at->malloc) || at->free == recording_hooks.free;
    chain->innermost = is_known && !at->context ? at : NULL;
}

/* Other threads may be allocating. Each function is one word, and works with any of the others. */
static void replace(const struct interpreter *interpreter, int domain, struct chain *chain,
                    const struct python_allocator *allocator) {
    struct python_allocator *place = chain->innermost;
    if (place == &chain->outermost) return interpreter->set_allocator(domain, allocator);
    __atomic_store_n(&place->free, allocator->free, __ATOMIC_RELAXED);
    __atomic_store_n(&place->realloc, allocator->realloc, __ATOMIC_RELAXED);
    __atomic_store_n(&place->calloc, allocator->calloc, __ATOMIC_RELAXED);
    __atomic_store_n(&place->malloc, allocator->malloc, __ATOMIC_RELAXED);
}

static bool is_hooked(const struct interpreter *interpreter, const struct chain *chain) {
    return chain->innermost && !is_interpreters(interpreter, chain->innermost->malloc);
}

/* The interpreter into which the hooks were put, until they are taken out. */
static const struct module *hooked_module;

_Atomic(const uintptr_t *) pymalloc_hooked_word;

/* The place of a hook in _PyRuntime, which has the allocators near its start; or NULL. */
static const uintptr_t *find_hook_in_runtime(const struct interpreter *interpreter) {
    enum { SEARCHED_WORDS = 512, FIRST_WITH_ALLOCATORS = 12 };
    const uintptr_t *words = (const uintptr_t *)interpreter->runtime;
    if (!words || interpreter->build->minor < FIRST_WITH_ALLOCATORS) return NULL;
    for (size_t i = 0; i < SEARCHED_WORDS; i++)
        if (words[i] == (uintptr_t)recording_hooks.free) return &words[i];
    return NULL;
}

enum outcome { NOT_NEEDED, UNKNOWN_ALLOCATOR, HOOKED_BEFORE, HOOKED_NOW };

static enum outcome try_to_hook(const struct interpreter *interpreter, bool is_late) {
    struct chain chains[DOMAINS];
    for (int domain = 0; domain < DOMAINS; domain++) follow(interpreter, domain, &chains[domain]);
    const struct python_allocator *raw = chains[RAW_DOMAIN].innermost,
                                  *memory = chains[MEMORY_DOMAIN].innermost,
                                  *object = chains[OBJECT_DOMAIN].innermost;
    if (is_hooked(interpreter, &chains[MEMORY_DOMAIN]) ||
        is_hooked(interpreter, &chains[OBJECT_DOMAIN]))
        return HOOKED_BEFORE;
    /* Another tool has wrapped an allocator. If the hooks were there first, it calls them. */
    if (!raw || !memory || !object)
        return hooked_module == interpreter->module ? HOOKED_BEFORE : UNKNOWN_ALLOCATOR;
    /* With PYTHONMALLOC=malloc, the shim sees every object. */
    if (object->malloc == raw->malloc) return NOT_NEEDED;
    /* mimalloc, Python's other choice, has separate functions for the two. */
    bool is_restarted = hooked_module == interpreter->module;
    if (object->malloc != memory->malloc || !arenas_hook(interpreter, is_restarted))
        return UNKNOWN_ALLOCATOR;
    pymalloc = *object;
    hooked_module = interpreter->module;
    /* Pairs with other threads' loads of the hooks' addresses, as in arenas_hook. */
    store_load_fence();
    /* Frees are hooked first, or another thread could free a recorded block unseen. */
    struct python_allocator only_free = pymalloc;
    only_free.free = recording_hooks.free;
    const struct python_allocator *steps[] = {
        &only_free, settings.sample_bytes && !is_late ? &counting_hooks : &recording_hooks};
    for (size_t step = 0; step < LENGTH(steps); step++)
        for (int domain = MEMORY_DOMAIN; domain < DOMAINS; domain++)
            replace(interpreter, domain, &chains[domain], steps[step]);
    store_relaxed(&pymalloc_hooked_word, find_hook_in_runtime(interpreter));
    return HOOKED_NOW;
}

static _Atomic(const struct interpreter *) tried;
/* Set while a thread is trying. Another does not wait, since it would only find the same. */
static _Atomic bool is_trying;

bool pymalloc_hook(const struct interpreter *interpreter, bool is_late) {
    if (!session_has_flag(SEGMENT_SHIM) || atomic_exchange(&is_trying, true)) return false;
    enum outcome outcome = try_to_hook(interpreter, is_late);
    store_relaxed(&tried, interpreter);
    store_release(&is_trying, false); /* pairs with the exchange above, in another thread */
    if (outcome != NOT_NEEDED)
        session_add_flags(outcome == UNKNOWN_ALLOCATOR ? SEGMENT_PYTHON_UNKNOWN_ALLOCATOR
                                                       : SEGMENT_PYTHON_OBJECTS);
    return outcome == HOOKED_NOW;
}

void pymalloc_hook_unless_tried(const struct interpreter *interpreter) {
    if (unlikely(load_relaxed(&tried) != interpreter)) pymalloc_hook(interpreter, true);
}

void pymalloc_unhook(const struct interpreter *interpreter) {
    store_relaxed(&pymalloc_hooked_word, NULL);
    struct chain chains[DOMAINS];
    for (int domain = MEMORY_DOMAIN; domain < DOMAINS; domain++) {
        follow(interpreter, domain, &chains[domain]);
        if (!is_hooked(interpreter, &chains[domain])) return;
    }
    for (int domain = MEMORY_DOMAIN; domain < DOMAINS; domain++)
        replace(interpreter, domain, &chains[domain], &pymalloc);
    arenas_unhook(interpreter);
    hooked_module = NULL;
}
