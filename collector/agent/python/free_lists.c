#include "free_lists.h"

#include <string.h>

#include "../session.h"

enum {
    CHOSEN_SLOTS = 1024,
    BLOCK_ALIGNMENT = 16,
    /* Of one kind's first N frees, about `allowance` * ln(1 + N / FREES_AT_FIRST_RATE) are chosen.
     * That is 3.5 allowances after a million frees, and 17 after a million million. */
    FREES_AT_FIRST_RATE = 1 << 15,
    /* In sampled mode the allowance is as many small objects as make an eighth of the interval. */
    LEAST_ALLOWANCE = 128,
    MOST_ALLOWANCE = 1024,
    SAMPLE_BYTES_PER_ALLOWED = 512,
    /* Python itself lets destructors nest 50 deep before it defers them. */
    MOST_UNGUARDED_DEPTH = 16,
    /* The keys of a small dict are no object, but have a free list too. */
    REUSED_KEYS = REUSED_TYPES,
};

/* The GIL protects what follows. Subinterpreters can have a GIL each, and a race between them only
 * changes which address is chosen. */

/* Each slot has some bits of an address. The whole address would pass for a pointer in a scan. */
static _Atomic uint32_t chosen[CHOSEN_SLOTS];

static struct kind {
    _Atomic(const char *) type;
    _Atomic(python_destructor) destroy; /* the interpreter's own */
    _Atomic uint64_t frees, next_choice;
    /* A copy of the type, with the interpreter's own destructor. That puts an object on a free list
     * only if it has the very type, so one that is given this type is really freed. */
    _Atomic uintptr_t stand_in[TYPE_COPIED_BYTES / sizeof(uintptr_t)];
} kinds[REUSED_TYPES + 1];

static _Atomic(const struct interpreter *) limited;

INLINE uint32_t tag_of(const void *block) { return (uint32_t)((uintptr_t)block / BLOCK_ALIGNMENT); }

INLINE _Atomic uint32_t *slot_of(const void *block) {
    return &chosen[tag_of(block) * 0x9e3779b1u / (UINT32_MAX / CHOSEN_SLOTS + 1)];
}

INLINE bool is_chosen(const void *block) { return load_relaxed(slot_of(block)) == tag_of(block); }

INLINE void choose(struct kind *kind, const void *block, uint64_t frees) {
    uint64_t allowance = settings.sample_bytes / SAMPLE_BYTES_PER_ALLOWED;
    if (allowance < LEAST_ALLOWANCE) allowance = LEAST_ALLOWANCE;
    if (allowance > MOST_ALLOWANCE) allowance = MOST_ALLOWANCE;
    store_relaxed(&kind->next_choice, frees + (frees + FREES_AT_FIRST_RATE) / allowance);
    store_relaxed(slot_of(block), tag_of(block));
}

/* Whether a dying block may go onto its free list. */
INLINE bool may_be_reused(struct kind *kind, const void *block) {
    if (is_chosen(block)) return true;
    uint64_t frees = load_relaxed(&kind->frees) + 1;
    store_relaxed(&kind->frees, frees);
    if (likely(frees < load_relaxed(&kind->next_choice))) return false;
    choose(kind, block, frees);
    return true;
}

/* The empty tuple and the small numbers are static, and their destructors let them live. */
INLINE bool is_static(const char *object) {
    const struct module *module = load_relaxed(&limited)->module;
    return (uintptr_t)object >= module->start && (uintptr_t)object < module->end;
}

INLINE void give_stand_in(struct kind *kind, char *object) {
    if (!is_static(object)) memcpy(object + OBJECT_TYPE, &(void *){kind->stand_in}, sizeof(void *));
}

/* Each wrapper starts with this. */
INLINE struct kind *enter(enum reused_type which) {
    /* Pairs with the exchange in `wrap`, whose value the interpreter has just loaded. */
    load_load_fence();
    return &kinds[which];
}

INLINE void destroy_number(struct kind *kind, char *number) {
    bool is_exact = FIELD(char *, number, OBJECT_TYPE) == load_relaxed(&kind->type);
    if (likely(is_exact) && !may_be_reused(kind, number)) give_stand_in(kind, number);
    python_destructor own = load_relaxed(&kind->destroy);
    own(number);
}

/* While the wrapper is in an object's type, the interpreter's destructor does not guard against
 * deep recursion. So only the first few of a chain of nested objects may keep such a type. */
INLINE void destroy_container(struct kind *kind, python_destructor wrapper, char *object,
                              bool is_watched) {
    python_destructor own = load_relaxed(&kind->destroy);
    char *type = FIELD(char *, object, OBJECT_TYPE);
    bool is_deep = unlikely(this_thread.unguarded_destructors >= MOST_UNGUARDED_DEPTH);
    if (likely(type == load_relaxed(&kind->type))) {
        if (is_deep || !(is_watched || may_be_reused(kind, object))) {
            give_stand_in(kind, object);
            return own(object);
        }
    } else if (load_relaxed(destructor_of(type)) != wrapper) {
        return own(object); /* called by a subtype's destructor, which has a guard of its own */
    } else if (is_deep) {
        /* A subtype in C has inherited the wrapper. It has no free list, so it can do without. */
        store_relaxed(destructor_of(type), own);
    }
    this_thread.unguarded_destructors++;
    own(object);
    this_thread.unguarded_destructors--;
}

/* Only the smallest keys go onto their free list. */
INLINE bool are_smallest(const struct python_build *build, const char *keys) {
    return build->has_keys_size_in_slots ? FIELD(size_t, keys, KEYS_SIZE) == SMALLEST_KEYS_SLOTS
                                         : keys[KEYS_SIZE] == __builtin_ctz(SMALLEST_KEYS_SLOTS);
}

/* Gives dying keys another size, in such a way that the destructor still finds their entries. */
INLINE void disguise_keys(const struct python_build *build, char *keys) {
    if (build->has_keys_size_in_slots) {
        /* The entries follow one byte for each slot. */
        char *entries = keys + OLD_KEYS_INDICES;
        size_t size = FIELD(size_t, keys, OLD_KEYS_ENTRY_COUNT) * OLD_KEYS_ENTRY_BYTES;
        memmove(entries, entries + SMALLEST_KEYS_SLOTS, size);
        memset(keys + KEYS_SIZE, 0, sizeof(size_t));
    } else {
        keys[KEYS_SIZE]++;
    }
}

static void destroy_dict(char *dict) {
    struct kind *kind = enter(REUSED_DICTS);
    const struct python_build *build = load_relaxed(&limited)->build;
    /* A watcher is shown the dying dict, and may keep it alive. */
    bool is_watched = unlikely(build->has_dict_watchers && dict[DICT_WATCHERS]);
    char *keys = FIELD(char *, dict, DICT_KEYS);
    if (!is_watched && keys && FIELD(size_t, keys, KEYS_REFERENCES) == 1 &&
        !FIELD(char *, dict, DICT_VALUES) && are_smallest(build, keys) &&
        !may_be_reused(&kinds[REUSED_KEYS], keys))
        disguise_keys(build, keys);
    destroy_container(kind, destroy_dict, dict, is_watched);
}

void free_lists_destroy_tuple(char *tuple) {
    destroy_container(enter(REUSED_TUPLES), free_lists_destroy_tuple, tuple, false);
}

static void destroy_list(char *list) {
    destroy_container(enter(REUSED_LISTS), destroy_list, list, false);
}

static void destroy_float(char *number) { destroy_number(enter(REUSED_FLOATS), number); }
static void destroy_int(char *number) { destroy_number(enter(REUSED_INTS), number); }

static const python_destructor wrappers[REUSED_TYPES] = {
    [REUSED_TUPLES] = free_lists_destroy_tuple,
    [REUSED_LISTS] = destroy_list,
    [REUSED_DICTS] = destroy_dict,
    [REUSED_FLOATS] = destroy_float,
    [REUSED_INTS] = destroy_int,
};

/* Several threads may do this at once, with or without the GIL. They store the same values. */
static void wrap(const struct interpreter *interpreter, enum reused_type which) {
    struct kind *kind = &kinds[which];
    char *type = interpreter->reused_types[which];
    python_destructor own = load_relaxed(destructor_of(type));
    /* Any other destructor is ours, or another tool's wrapper. */
    if (!module_holds(interpreter->module, (uintptr_t)own, 1)) return;
    for (size_t at = 0; at < TYPE_COPIED_BYTES; at += sizeof(uintptr_t))
        store_relaxed(&kind->stand_in[at / sizeof(uintptr_t)],
                      at == TYPE_DESTRUCTOR ? (uintptr_t)own : FIELD(uintptr_t, type, at));
    store_relaxed(&kind->type, type);
    store_relaxed(&kind->destroy, own);
    /* Pairs with the fence in `enter`. */
    atomic_compare_exchange_strong(destructor_of(type), &own, wrappers[which]);
}

void free_lists_start_limiting(const struct interpreter *interpreter) {
    /* A type may inherit the function that frees its objects, which it lacks until it is ready. */
    for (enum reused_type which = 0; which < interpreter->build->reused_types; which++)
        if (!FIELD(void *, interpreter->reused_types[which], TYPE_FREE)) return;
    store_relaxed(&limited, interpreter);
    for (enum reused_type which = 0; which < interpreter->build->reused_types; which++)
        wrap(interpreter, which);
}

void free_lists_stop_limiting(const struct interpreter *interpreter) {
    for (enum reused_type which = 0; which < interpreter->build->reused_types; which++) {
        python_destructor ours = wrappers[which];
        atomic_compare_exchange_strong(destructor_of(interpreter->reused_types[which]), &ours,
                                       load_relaxed(&kinds[which].destroy));
    }
}
