/* The hooks of the functions that jemalloc, tcmalloc and mimalloc offer beside the standard ones.
 *
 * Programs mix the two kinds freely: Valkey allocates with malloc and frees with sdallocx. So all
 * of them are recorded in the one heap of malloc. These hooks are not exported; rebinding.c says
 * how calls reach them. */
#include <string.h>

#include "recording.h"

/* Each function takes at most six integer or pointer arguments, so one type can call them all. */
typedef uintptr_t word;
#define PARAMETERS word a, word b, word c, word d, word e, word f
#define ARGUMENTS a, b, c, d, e, f
#define CALL_NEXT(name)                                                                            \
    ((void *(*)(word, word, word, word, word, word))next_definitions[HOOK_##name])(ARGUMENTS)

/* One call of a hook. The work is done in a few shared functions, to keep 150 hooks small. */
struct call {
    enum hook_id id;
    word arguments[6];
    struct caller caller;
};

#define THIS_CALL(name) (&(struct call){HOOK_##name, {ARGUMENTS}, CALLER_OF(#name)})
#define NOT_INLINE __attribute__((noinline)) static

INLINE void *call_next(const struct call *pending) {
    void *(*next)(word, word, word, word, word, word) = next_definitions[pending->id];
    const word *given = pending->arguments;
    return next(given[0], given[1], given[2], given[3], given[4], given[5]);
}

/* For a function that returns an int, which leaves the rest of the register undefined. */
INLINE int call_next_for_error(const struct call *pending) { return (int)(word)call_next(pending); }

NOT_INLINE void *allocate(const struct call *pending, size_t size) {
    return RECORD_ALLOCATION(erased(call_next(pending), size), size, &pending->caller);
}

NOT_INLINE void *reallocate(const struct call *pending, void *old_block, size_t size) {
    return RECORD_REALLOCATION(call_next(pending), old_block, size, &pending->caller);
}

NOT_INLINE void *replace(const struct call *pending, void *old_block, size_t size) {
    /* A failure frees the old block, just as a reallocation to no bytes does. */
    size_t granted = size;
    void *block = RECORD_REALLOCATION(call_next(pending) ?: (granted = 0, NULL), old_block, granted,
                                      &pending->caller);
    if (!block) heap_allocated(&malloc_heap, heap_mark(), NULL, size, &pending->caller);
    return block;
}

NOT_INLINE int store(const struct call *pending, void **place, size_t size) {
    int error;
    RECORD_ALLOCATION((error = call_next_for_error(pending)) ? NULL : erased(*place, size), size,
                      &pending->caller);
    return error;
}

NOT_INLINE int reallocate_stored(const struct call *pending, void **place, size_t size) {
    if (!place) return call_next_for_error(pending);
    int error;
    void *old_block = *place;
    RECORD_REALLOCATION((error = call_next_for_error(pending)) ? NULL : *place, old_block, size,
                        &pending->caller);
    return error;
}

NOT_INLINE void *copy(const struct call *pending, word source) {
    if (!source) return call_next(pending);
    size_t size = 0; /* known only after the call */
    char *text;
    return RECORD_ALLOCATION((text = call_next(pending), size = text ? strlen(text) + 1 : 0, text),
                             size, &pending->caller);
}

/* Records that a block has a new size at the same address. Its address was never free, so this
 * may come after the call. */
static void note_resized(const struct call *pending, void *block, size_t size) {
    RECORD_REALLOCATION(block, block, size, &pending->caller);
}

static void *note_alignment(void *block, size_t alignment);

#define DEFINE(name, kind, ...) DEFINE_##kind(name, __VA_ARGS__)
#define DEFINE_RETURNING(name, result)                                                             \
    word hook_##name(PARAMETERS) { return (word)(result); }

#define DEFINE_ALLOCATES(name, size) DEFINE_RETURNING(name, allocate(THIS_CALL(name), size))
#define DEFINE_ALLOCATES_AT(name, size, alignment)                                                 \
    DEFINE_RETURNING(name, note_alignment(allocate(THIS_CALL(name), size), alignment))
#define DEFINE_REALLOCATES(name, old, size)                                                        \
    DEFINE_RETURNING(name, reallocate(THIS_CALL(name), (void *)old, size))
#define DEFINE_REALLOCATES_AT(name, old, size, alignment)                                          \
    DEFINE_RETURNING(name,                                                                         \
                     note_alignment(reallocate(THIS_CALL(name), (void *)old, size), alignment))
#define DEFINE_REPLACES(name, old, size)                                                           \
    DEFINE_RETURNING(name, replace(THIS_CALL(name), (void *)old, size))
#define DEFINE_STORES(name, size) DEFINE_RETURNING(name, store(THIS_CALL(name), (void **)a, size))
#define DEFINE_COPIES(name, source) DEFINE_RETURNING(name, copy(THIS_CALL(name), source))
#define DEFINE_FREES(name, ...)                                                                    \
    void hook_##name(void *block, word second, word third) {                                       \
        release(block, second, third, next_definitions[HOOK_##name]);                              \
    }
#define DEFINE_SPECIAL(name, ...)

NOT_INLINE void release(void *block, word second, word third, void (*next)(void *, word, word)) {
    if (!block) return next(block, second, third);
    RECORD_RELEASE(next(block, second, third), block);
}

ALLOCATOR_HOOKS(DEFINE)

/* xallocx(block, size, extra, flags) resizes in place, to at least `size` and if it can to
 * `size + extra`. It returns the size that the block then has. */
size_t hook_xallocx(PARAMETERS) {
    size_t real = (size_t)CALL_NEXT(xallocx);
    if (real >= b) note_resized(THIS_CALL(xallocx), (void *)a, real - b < c ? real : b + c);
    return real;
}

/* jemalloc's controls "arena.N.reset" and "arena.N.destroy" free all of an arena's blocks, and
 * there is no way to list those. */
int hook_mallctl(PARAMETERS) {
    int error = (int)(word)CALL_NEXT(mallctl);
    const char *control = (const char *)a, *action = error ? NULL : strrchr(control, '.');
    if (action && strncmp(control, "arena.", strlen("arena.")) == 0 &&
        (strcmp(action, ".reset") == 0 || strcmp(action, ".destroy") == 0))
        session_add_flags(SEGMENT_SHIM_BYPASSED);
    return error;
}

static void *expand(const struct call *pending, size_t size) {
    void *block = call_next(pending);
    if (block) note_resized(pending, block, size);
    return block;
}

DEFINE_RETURNING(mi_expand, expand(THIS_CALL(mi_expand), b))
DEFINE_RETURNING(mi__expand, expand(THIS_CALL(mi__expand), b))
DEFINE_RETURNING(mi_reallocarr,
                 reallocate_stored(THIS_CALL(mi_reallocarr), (void **)a, saturated_product(b, c)))
DEFINE_RETURNING(reallocarr,
                 reallocate_stored(THIS_CALL(reallocarr), (void **)a, saturated_product(b, c)))

/* mimalloc's wide strings have 16-bit characters. */
void *hook_mi_wcsdup(PARAMETERS) {
    const uint16_t *source = (const uint16_t *)a;
    size_t size = 0;
    while (source && source[size++]) {}
    return RECORD_ALLOCATION(CALL_NEXT(mi_wcsdup), size * sizeof *source, &CALLER_OF("mi_wcsdup"));
}

/* mi_dupenv_s(place, size, name) stores a copy of a variable's value, or NULL if it is not set. */
int hook_mi_dupenv_s(PARAMETERS) {
    uint32_t mark = heap_mark();
    int error = (int)(word)CALL_NEXT(mi_dupenv_s);
    const char *value = error ? NULL : *(char **)a;
    if (value)
        heap_allocated(&malloc_heap, mark, value, strlen(value) + 1,
                       &THIS_CALL(mi_dupenv_s)->caller);
    return error;
}

struct mimalloc_queries mimalloc_queries;

/* mi_cfree frees a block only if it is mimalloc's, and ignores any other pointer. */
void hook_mi_cfree(void *block) {
    void (*next)(void *, word, word) = next_definitions[HOOK_mi_cfree];
    if (mimalloc_queries.is_in_heap_region && mimalloc_queries.is_in_heap_region(block))
        release(block, 0, 0, next);
    else
        next(block, 0, 0);
}

/* mi_heap_destroy frees all of a heap's blocks at once. mimalloc can list them, but by their own
 * starts, and for an aligned allocation it gave the program an address further in. So the hook
 * frees every address in a block that the program can have been given: the start, the start rounded
 * up to each power of two, and the same for each unusual alignment that the process has used.
 *
 * An unusual alignment is one whose blocks lie at a remainder other than 0. It is kept as the sum
 * of the two, from which the highest bit gives the alignment back. */
enum { MOST_UNUSUAL_ALIGNMENTS = 32, ADDRESS_BITS = 64 };
static _Atomic uintptr_t unusual_alignments[MOST_UNUSUAL_ALIGNMENTS];
static _Atomic bool has_unlisted_alignments;

static void *note_alignment(void *block, size_t alignment) {
    uintptr_t remainder = alignment ? (uintptr_t)block & (alignment - 1) : 0;
    if (!remainder) return block;
    for (size_t i = 0; i < MOST_UNUSUAL_ALIGNMENTS; i++) {
        uintptr_t listed = load_relaxed(&unusual_alignments[i]), wanted = alignment + remainder;
        if (!listed && atomic_compare_exchange_strong(&unusual_alignments[i], &listed, wanted))
            return block;
        if (listed == wanted) return block;
    }
    store_relaxed(&has_unlisted_alignments, true);
    return block;
}

static bool free_listed_block(const void *heap UNUSED, const void *area UNUSED, void *block,
                              size_t size, void *context UNUSED) {
    if (!block) return true; /* each area is announced before its blocks */
    const char *start = block;
    const void *addresses[ADDRESS_BITS + MOST_UNUSUAL_ALIGNMENTS] = {start};
    size_t count = 1;
    for (size_t alignment = sizeof(void *); alignment <= size; alignment *= 2) {
        const char *aligned = start + (-(uintptr_t)start & (alignment - 1));
        if (aligned != addresses[count - 1]) addresses[count++] = aligned;
    }
    for (size_t i = 0; i < MOST_UNUSUAL_ALIGNMENTS; i++) {
        uintptr_t listed = load_relaxed(&unusual_alignments[i]);
        if (!listed) break;
        size_t alignment = (size_t)1 << (ADDRESS_BITS - 1 - __builtin_clzl(listed));
        size_t offset = (listed - (uintptr_t)start) & (alignment - 1);
        if (offset < size) addresses[count++] = start + offset;
    }
    heap_freeing_one_of(addresses, count);
    return true;
}

void hook_mi_heap_destroy(void *heap) {
    const struct mimalloc_queries *ask = &mimalloc_queries;
    if (!ask->visit_blocks || !ask->backing_heap || load_relaxed(&has_unlisted_alignments))
        session_add_flags(SEGMENT_SHIM_BYPASSED);
    /* Asked to destroy a thread's own heap, mimalloc keeps the blocks. */
    if (heap && ask->visit_blocks && ask->backing_heap && heap != ask->backing_heap())
        ask->visit_blocks(heap, true, free_listed_block, NULL);
    ((void (*)(void *))next_definitions[HOOK_mi_heap_destroy])(heap);
}
