/* C++'s operator new and delete, in all their forms.
 *
 * Each is forwarded to its next definition, so that the program's own replacements, new-handlers
 * and exceptions work as without us. There are three cases:
 *
 * - The allocator's (jemalloc, tcmalloc): it bypasses malloc, so the call is recorded here.
 * - The C++ runtime's: it calls malloc, which records it.
 * - None, in a C program that may later open C++ plugins: the operator is built on malloc here. */
#include <dlfcn.h>
#include <stdlib.h>

#include "shim.h"

enum trait { ALIGNED = 1, NOTHROW = 2 };

/* Every form takes at most three integer or pointer arguments, so one type calls them all. */
typedef void *new_function(size_t size, size_t second, size_t third);
typedef void delete_function(void *block, size_t second, size_t third);

#define NEW_FORMS(FORM)                                                                            \
    FORM(_Znwm, 0)                                                                                 \
    FORM(_Znam, 0)                                                                                 \
    FORM(_ZnwmRKSt9nothrow_t, NOTHROW)                                                             \
    FORM(_ZnamRKSt9nothrow_t, NOTHROW)                                                             \
    FORM(_ZnwmSt11align_val_t, ALIGNED)                                                            \
    FORM(_ZnamSt11align_val_t, ALIGNED)                                                            \
    FORM(_ZnwmSt11align_val_tRKSt9nothrow_t, ALIGNED | NOTHROW)                                    \
    FORM(_ZnamSt11align_val_tRKSt9nothrow_t, ALIGNED | NOTHROW)

#define DELETE_FORMS(FORM)                                                                         \
    FORM(_ZdlPv, 0)                                                                                \
    FORM(_ZdaPv, 0)                                                                                \
    FORM(_ZdlPvm, 0)                                                                               \
    FORM(_ZdaPvm, 0)                                                                               \
    FORM(_ZdlPvRKSt9nothrow_t, NOTHROW)                                                            \
    FORM(_ZdaPvRKSt9nothrow_t, NOTHROW)                                                            \
    FORM(_ZdlPvSt11align_val_t, ALIGNED)                                                           \
    FORM(_ZdaPvSt11align_val_t, ALIGNED)                                                           \
    FORM(_ZdlPvmSt11align_val_t, ALIGNED)                                                          \
    FORM(_ZdaPvmSt11align_val_t, ALIGNED)                                                          \
    FORM(_ZdlPvSt11align_val_tRKSt9nothrow_t, ALIGNED | NOTHROW)                                   \
    FORM(_ZdaPvSt11align_val_tRKSt9nothrow_t, ALIGNED | NOTHROW)

struct form {
    const char *symbol;
    unsigned traits;
    void *next;
    bool is_allocators;
};

#define ENUMERATE(symbol, traits) FORM##symbol,
#define DESCRIBE(symbol, traits) {#symbol, traits, NULL, false},
enum { NEW_FORMS(ENUMERATE) DELETE_FORMS(ENUMERATE) };
static struct form forms[] = {NEW_FORMS(DESCRIBE) DELETE_FORMS(DESCRIBE)};

/* The plain forms, if the program replaces them and brings no C++ runtime that we could call. */
static new_function *programs_new;
static delete_function *programs_delete;

static const void *library_of(const void *address) {
    Dl_info found;
    return address && dladdr(address, &found) ? found.dli_fbase : NULL;
}

static void *defined_elsewhere(void *scope, const char *symbol) {
    void *definition = dlsym(scope, symbol);
    return library_of(definition) == library_of(forms) ? NULL : definition;
}

void shim_resolve_operators(const void *next_malloc) {
    forms[FORM_Znwm].next = dlsym(RTLD_NEXT, "_Znwm");
    if (forms[FORM_Znwm].next) {
        const void *allocator = library_of(next_malloc);
        /* dladdr is slow, and most programs' operators are not the allocator's. */
        bool has_operators = library_of(forms[FORM_Znwm].next) == allocator;
        for (struct form *form = forms; form < forms + LENGTH(forms); form++) {
            form->next = dlsym(RTLD_NEXT, form->symbol);
            form->is_allocators = has_operators && library_of(form->next) == allocator;
        }
    } else {
        programs_new = defined_elsewhere(RTLD_DEFAULT, "_Znwm");
        programs_delete = defined_elsewhere(RTLD_DEFAULT, "_ZdlPv");
    }
    /* The target must not find our errors. The second call frees the first one's message. */
    if (dlerror()) dlerror();
}

/* Only a C++ runtime can run the new-handler and throw. The caller has one among its libraries. */
COLD static new_function *callers_runtime(const struct form *form, uintptr_t return_address) {
    Dl_info caller = {0};
    dladdr((const void *)return_address, &caller);
    const char *candidates[] = {caller.dli_fname, "libstdc++.so.6", "libc++.so.1"};
    void *found = NULL;
    for (size_t i = 0; i < LENGTH(candidates) && !found; i++) {
        void *library = candidates[i] ? dlopen(candidates[i], RTLD_LAZY | RTLD_NOLOAD) : NULL;
        if (!library) continue;
        found = defined_elsewhere(library, form->symbol);
        dlclose(library);
    }
    return found;
}

static void *new_from_malloc(const struct form *form, size_t size, size_t second, size_t third,
                             uintptr_t return_address) {
    void *block = NULL;
    if (form->traits & ALIGNED) {
        if (posix_memalign(&block, second < sizeof block ? sizeof block : second, size ?: 1))
            block = NULL;
    } else if (!programs_new) {
        block = malloc(size ?: 1);
    } else if (!(form->traits & NOTHROW)) {
        return programs_new(size, 0, 0);
    }
    if (likely(block)) return block;
    new_function *runtime = callers_runtime(form, return_address);
    if (!runtime && !(form->traits & NOTHROW)) abort();
    return runtime ? runtime(size, second, third) : NULL;
}

INLINE void *any_new(const struct form *form, size_t size, size_t second, size_t third,
                     struct caller caller) {
    bool records = shim_records();
    new_function *next = form->next;
    if (!next) return new_from_malloc(form, size, second, third, caller.return_address);
    if (!records || !form->is_allocators) return next(size, second, third);
    uint32_t mark = heap_mark();
    void *block = next(size, second, third);
    heap_allocated(&malloc_heap, mark, block, size, &caller);
    return block;
}

static void any_delete(const struct form *form, void *block, size_t second, size_t third) {
    bool records = shim_records();
    delete_function *next = form->next ?: form->traits & ALIGNED ? NULL : programs_delete;
    if (!next) return free(block);
    if (!records || !form->is_allocators || !block) return next(block, second, third);
    heap_free_begin(&malloc_heap, block, NULL);
    next(block, second, third);
    heap_free_end(&malloc_heap);
}

#define DEFINE_NEW(symbol, traits)                                                                 \
    EXPORT void *symbol(size_t size, size_t second, size_t third) {                                \
        return any_new(&forms[FORM##symbol], size, second, third, CALLER());                       \
    }
#define DEFINE_DELETE(symbol, traits)                                                              \
    EXPORT void symbol(void *block, size_t second, size_t third) {                                 \
        any_delete(&forms[FORM##symbol], block, second, third);                                    \
    }
NEW_FORMS(DEFINE_NEW)
DELETE_FORMS(DEFINE_DELETE)
