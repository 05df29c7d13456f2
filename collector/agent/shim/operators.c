/* C++'s operator new and delete, in all their forms.
 *
 * Each is forwarded to its next definition, so that the program's own replacements, new-handlers
 * and exceptions work as without us. There are three cases:
 *
 * - The allocator's (jemalloc, tcmalloc): it bypasses malloc, so the call is recorded here.
 * - The C++ runtime's: it calls malloc, which records it.
 * - None, in a C program: ours is withdrawn, so that C++ plugins bind to what they bring along. */
#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "shim.h"

/* Every form takes at most three integer or pointer arguments, so one type calls them all. */
typedef void *new_function(size_t size, size_t second, size_t third);
typedef void delete_function(void *block, size_t second, size_t third);

#define NEW_FORMS(FORM)                                                                            \
    FORM(_Znwm, false)                                                                             \
    FORM(_Znam, false)                                                                             \
    FORM(_ZnwmRKSt9nothrow_t, false)                                                               \
    FORM(_ZnamRKSt9nothrow_t, false)                                                               \
    FORM(_ZnwmSt11align_val_t, true)                                                               \
    FORM(_ZnamSt11align_val_t, true)                                                               \
    FORM(_ZnwmSt11align_val_tRKSt9nothrow_t, true)                                                 \
    FORM(_ZnamSt11align_val_tRKSt9nothrow_t, true)

#define DELETE_FORMS(FORM)                                                                         \
    FORM(_ZdlPv, false)                                                                            \
    FORM(_ZdaPv, false)                                                                            \
    FORM(_ZdlPvm, false)                                                                           \
    FORM(_ZdaPvm, false)                                                                           \
    FORM(_ZdlPvRKSt9nothrow_t, false)                                                              \
    FORM(_ZdaPvRKSt9nothrow_t, false)                                                              \
    FORM(_ZdlPvSt11align_val_t, true)                                                              \
    FORM(_ZdaPvSt11align_val_t, true)                                                              \
    FORM(_ZdlPvmSt11align_val_t, true)                                                             \
    FORM(_ZdaPvmSt11align_val_t, true)                                                             \
    FORM(_ZdlPvSt11align_val_tRKSt9nothrow_t, true)                                                \
    FORM(_ZdaPvSt11align_val_tRKSt9nothrow_t, true)

struct form {
    const char *symbol;
    bool is_aligned;
    bool is_allocators;
    void *next;
};

#define ENUMERATE(symbol, is_aligned) FORM##symbol,
#define DESCRIBE(symbol, is_aligned) {#symbol, is_aligned, false, NULL},
enum { NEW_FORMS(ENUMERATE) DELETE_FORMS(ENUMERATE) };
static struct form forms[] = {NEW_FORMS(DESCRIBE) DELETE_FORMS(DESCRIBE)};

static const void *library_of(const void *address) {
    Dl_info found;
    return address && dladdr(address, &found) ? found.dli_fbase : NULL;
}

/* The loader passes over a symbol whose value is 0. The table is in the agent's first segment,
 * which holds no code: meson.build links it so. */
static void withdraw_unforwardable(void) {
    ElfW(Sym) *symbols[LENGTH(forms)];
    size_t count = 0;
    const char *start = library_of(forms), *end = start;
    for (struct form *form = forms; form < forms + LENGTH(forms); form++) {
        Dl_info found;
        void *definition = form->next ? NULL : dlsym(RTLD_DEFAULT, form->symbol);
        if (!definition || !dladdr1(definition, &found, (void **)&symbols[count], RTLD_DL_SYMENT) ||
            found.dli_fbase != start || !symbols[count])
            continue;
        if ((const char *)(symbols[count] + 1) > end) end = (const char *)(symbols[count] + 1);
        count++;
    }
    if (!count || sys(mprotect, start, end - start, PROT_READ | PROT_WRITE) < 0) return;
    while (count--) symbols[count]->st_value = 0;
    sys(mprotect, start, end - start, PROT_READ);
}

void shim_resolve_operators(const void *next_malloc) {
    const void *next_new = dlsym(RTLD_NEXT, "_Znwm"),
               *allocator = next_new ? library_of(next_malloc) : NULL;
    /* dladdr is slow, and most programs' operators are not the allocator's. */
    bool has_operators = allocator && library_of(next_new) == allocator;
    for (struct form *form = forms; next_new && form < forms + LENGTH(forms); form++) {
        form->next = dlsym(RTLD_NEXT, form->symbol);
        form->is_allocators = has_operators && library_of(form->next) == allocator;
    }
    withdraw_unforwardable();
    /* The target must not find our errors. The second call frees the first one's message. */
    if (dlerror()) dlerror();
}

/* For a caller that bound to an operator before it was withdrawn. C cannot throw. */
COLD static void *new_from_malloc(const struct form *form, size_t size, size_t alignment) {
    void *block = form->is_aligned ? aligned_alloc(alignment, round_up(size ?: 1, alignment))
                                   : malloc(size ?: 1);
    if (!block) abort();
    return block;
}

INLINE void *any_new(const struct form *form, size_t size, size_t second, size_t third,
                     struct caller caller) {
    bool records = shim_records();
    new_function *next = form->next;
    if (!next) return new_from_malloc(form, size, second);
    if (!records || !form->is_allocators) return next(size, second, third);
    bool is_fast = fast_may_allocate(size);
    struct outer_call call = outer_call_begin();
    void *block = next(size, second, third);
    outer_call_end(call);
    if (!is_fast || !fast_allocated(call.fast, call.mark, block, size))
        heap_allocated(&malloc_heap, call.mark, block, size, &caller);
    return block;
}

static void any_delete(const struct form *form, void *block, size_t second, size_t third) {
    bool records = shim_records();
    delete_function *next = form->next;
    if (!next) return free(block);
    if (!records || !form->is_allocators || !block) return next(block, second, third);
    bool is_fast = fast_freeing(block);
    if (!is_fast) heap_free_begin(&malloc_heap, block, NULL);
    struct outer_call call = outer_call_begin();
    if (is_fast && call.cell) call.fast->cell = &unread_cell;
    next(block, second, third);
    if (!is_fast) heap_free_end(&malloc_heap);
    outer_call_end(call);
}

#define DEFINE_NEW(symbol, is_aligned)                                                             \
    EXPORT void *symbol(size_t size, size_t second, size_t third) {                                \
        return any_new(&forms[FORM##symbol], size, second, third, CALLER());                       \
    }
#define DEFINE_DELETE(symbol, is_aligned)                                                          \
    EXPORT void symbol(void *block, size_t second, size_t third) {                                 \
        any_delete(&forms[FORM##symbol], block, second, third);                                    \
    }
NEW_FORMS(DEFINE_NEW)
DELETE_FORMS(DEFINE_DELETE)
