/* The hooks of C++'s operator new and operator delete, in all their forms.
 *
 * Each passes its call on to the next definition, so that the program's own replacements,
 * new-handlers and exceptions work as they do without us. The rest depends on whose that is:
 *
 * - The allocator's, as with jemalloc and tcmalloc. It does not call malloc, so the hook records
 *   the call.
 * - The C++ runtime's. It calls malloc, whose hook records the call.
 * - Nobody's, in a C program. Our symbol is then withdrawn, so that a C++ plugin that is loaded
 *   later binds to the runtime that it brings along. */
#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "../modules/loader.h"
#include "recording.h"

/* Every form takes at most three integer or pointer arguments, so one type can call them all. */
typedef void *new_function(size_t size, size_t second, size_t third);
typedef void delete_function(void *block, size_t second, size_t third);

static const enum hook_id operators[] = {NEW_HOOKS(HOOK_ID) DELETE_HOOKS(HOOK_ID)};

bool is_allocators_operator[HOOK_COUNT];

/* Hides the operators that have no next definition, by setting their values in the agent's symbol
 * table to 0: the loader passes over such a symbol. The table is in the agent's first segment,
 * which can be made writable because meson.build keeps code out of it. */
static void withdraw_unforwardable(void) {
    ElfW(Sym) *symbols[LENGTH(operators)];
    size_t count = 0;
    const char *start = library_of(operators), *end = start;
    for (size_t i = 0; i < LENGTH(operators); i++) {
        Dl_info found;
        if (next_definitions[operators[i]] ||
            !dladdr1(hooks[operators[i]].replacement, &found, (void **)&symbols[count],
                     RTLD_DL_SYMENT) ||
            !symbols[count])
            continue;
        if ((const char *)(symbols[count] + 1) > end) end = (const char *)(symbols[count] + 1);
        count++;
    }
    if (!count || sys(mprotect, start, end - start, PROT_READ | PROT_WRITE) < 0) return;
    while (count--) symbols[count]->st_value = 0;
    sys(mprotect, start, end - start, PROT_READ);
}

void shim_start_operators(void) {
    const void *next_new = dlsym(RTLD_NEXT, "_Znwm"),
               *allocator = next_new ? library_of(NEXT(malloc)) : NULL;
    /* dladdr is slow, so ask about each form only if the plain one is the allocator's. */
    bool has_operators = allocator && library_of(next_new) == allocator;
    for (size_t i = 0; next_new && i < LENGTH(operators); i++) {
        enum hook_id id = operators[i];
        hook_find_next(id);
        is_allocators_operator[id] = has_operators && library_of(next_definitions[id]) == allocator;
    }
    withdraw_unforwardable();
    loader_forget_failed_lookup();
}

/* Serves a caller that was bound to an operator before it was withdrawn. C cannot throw
 * bad_alloc, so a failure ends the program as an uncaught exception would. */
COLD static void *new_from_malloc(enum hook_id id, size_t size, size_t alignment) {
    void *block = strstr(hooks[id].name, "align_val_t")
                      ? aligned_alloc(alignment, round_up(size ?: 1, alignment))
                      : malloc(size ?: 1);
    if (!block) abort();
    return block;
}

/* The mangled names of operator new[] begin with _Zna, and those of operator new with _Znw. */
INLINE bool is_array(const char *mangled) { return mangled[3] == 'a'; }

__attribute__((noinline)) void *call_array_new(size_t size, size_t second, size_t third,
                                               new_function *next) {
    void *block = next(size, second, third);
    __asm__ volatile(""); /* keeps the call from becoming a jump, which would leave no frame */
    return block;
}

INLINE void any_delete(enum hook_id id, void *block, size_t second, size_t third) {
    bool records = shim_records();
    delete_function *next = next_definitions[id];
    if (!next) return free(block);
    if (!records || !is_allocators_operator[id] || !block) return next(block, second, third);
    RECORD_RELEASE(next(block, second, third), block);
}

#define DEFINE_NEW(name)                                                                           \
    HOOK(void *, name, (size_t size, size_t second, size_t third)) {                               \
        bool records = shim_records();                                                             \
        new_function *next = next_definitions[HOOK_##name];                                        \
        if (!next) return new_from_malloc(HOOK_##name, size, second);                              \
        if (!records || !is_allocators_operator[HOOK_##name])                                      \
            return is_array(#name) ? call_array_new(size, second, third, next)                     \
                                   : next(size, second, third);                                    \
        return RECORD_ALLOCATION(erased(next(size, second, third), size), size,                    \
                                 &CALLER_OF(#name));                                               \
    }
#define DEFINE_DELETE(name)                                                                        \
    HOOK(void, name, (void *block, size_t second, size_t third)) {                                 \
        any_delete(HOOK_##name, block, second, third);                                             \
    }
NEW_HOOKS(DEFINE_NEW)
DELETE_HOOKS(DEFINE_DELETE)
