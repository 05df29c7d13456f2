/* A module calls another's function through a word in which the loader has stored its address. To
 * hook a function in a running program, two things are changed:
 *
 * - Each of those words that still leads to the original function.
 * - The function's entry in its own library's symbol table. The loader takes all later answers from
 *   there, so lazy binding and libraries that are opened later need no further work.
 *
 * Each change is one store of a word, and a call works with either value, so the other threads
 * keep running meanwhile. */
#include "patching.h"

#include <dlfcn.h>
#include <linux/futex.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

#include "../exit/guide.h"
#include "../modules/dynamic.h"
#include "../shim/shim.h"

/* The hooks of dlopen and exit serve only a process that had the agent from its start. */
static const enum hook_id standard_hooks[] = {
    HOOK_free,           HOOK_malloc,          HOOK_calloc,     HOOK_realloc,
    HOOK_reallocarray,   HOOK_memalign,        HOOK_valloc,     HOOK_pvalloc,
    HOOK_posix_memalign, HOOK_aligned_alloc,   HOOK_free_sized, HOOK_free_aligned_sized,
    HOOK_prctl,          HOOK_syscall,         HOOK_fork,       HOOK_mmap,
    HOOK_mmap64,         HOOK_munmap,          HOOK_mremap,     HOOK_mprotect,
    HOOK_sbrk,           THREAD_HOOKS(HOOK_ID)};
/* These are hooked only where the library of malloc defines them. */
static const enum hook_id operator_hooks[] = {NEW_HOOKS(HOOK_ID) DELETE_HOOKS(HOOK_ID)};
static const enum hook_id allocator_hooks[] = {ALLOCATOR_HOOKS(HOOK_ID)};

static struct patched_function {
    enum hook_id id;
    bool is_allocators_own; /* one of allocator_hooks */
    ElfW(Sym) *symbol;
    struct dynamic_module module; /* that defines it */
} functions[HOOK_COUNT];
static size_t function_count;

/* dl_iterate_phdr would take a lock that stays taken for ever in a child that another thread forks
 * meanwhile. So modules are found through the loader's public list. */
static bool read_module(const struct link_map *entry, struct dynamic_module *module) {
    if (!entry->l_prev && getauxval(AT_BASE))
        return dynamic_read_module(module, entry->l_addr, (const void *)getauxval(AT_PHDR),
                                   getauxval(AT_PHNUM));
    const ElfW(Ehdr) *file = (const void *)entry->l_addr;
    /* The bias is where the file starts, unless it was linked for a fixed address. */
    if (!file || !is_readable(file) || memcmp(file->e_ident, ELFMAG, SELFMAG) != 0)
        file = library_of(entry->l_ld);
    return file &&
           dynamic_read_module(module, entry->l_addr,
                               (const void *)((const char *)file + file->e_phoff), file->e_phnum);
}

static void *address_of(const struct patched_function *function) {
    return (void *)(function->module.bias + function->symbol->st_value);
}

/* Finds the definitions that the loader binds calls to, which are the first in its list. dlsym
 * would give the executable's stub for a function whose address the executable takes.
 *
 * The search ends with the C library. Whatever comes before that was loaded with the program, and
 * is never unloaded. */
static void find_definitions(struct patched_function found[HOOK_COUNT]) {
    struct dynamic_module module;
    for (const struct link_map *entry = _r_debug.r_map; entry; entry = entry->l_next) {
        if (!read_module(entry, &module)) continue;
        for (enum hook_id id = 0; id < HOOK_COUNT; id++)
            if (!found[id].symbol)
                found[id] = (struct patched_function){
                    id, false, dynamic_find_function(&module, hooks[id].name), module};
        if (dynamic_find_function(&module, "gnu_get_libc_version")) return;
    }
}

static void add(struct patched_function function) {
    next_definitions[function.id] = address_of(&function);
    functions[function_count++] = function;
}

static bool is_defined_in(const struct patched_function *function,
                          const struct dynamic_module *module) {
    return function->symbol && function->module.headers == module->headers;
}

bool patching_find_originals(void) {
    if (function_count) return true;
    /* The bootstrap code's stack has room for this. */
    struct patched_function found[HOOK_COUNT] = {0};
    find_definitions(found);
    const struct dynamic_module *allocator = &found[HOOK_malloc].module;
    if (!found[HOOK_malloc].symbol || dynamic_holds(allocator, _r_debug.r_map->l_ld)) return false;
    for (size_t i = 0; i < LENGTH(standard_hooks); i++)
        if (found[standard_hooks[i]].symbol) add(found[standard_hooks[i]]);
    for (size_t i = 0; i < LENGTH(operator_hooks); i++) {
        enum hook_id id = operator_hooks[i];
        if ((is_allocators_operator[id] = is_defined_in(&found[id], allocator))) add(found[id]);
    }
    for (size_t i = 0; i < LENGTH(allocator_hooks); i++) {
        struct patched_function *function = &found[allocator_hooks[i]];
        function->is_allocators_own = true;
        if (is_defined_in(function, allocator)) add(*function);
    }
    shim_find_mimalloc_queries(allocator);
    shim_start_threads();
    guide_note_allocator(next_definitions[HOOK_malloc]);
    return true;
}

/* Asks the kernel to add 0 to the word atomically, which fails if the page is read-only. */
static bool is_writable(uintptr_t *place) {
    int nobody_waits = 0;
    return sys(futex, &nobody_waits, FUTEX_WAKE_OP_PRIVATE, 0, 0, place,
               FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_LT, 0)) >= 0;
}

/* One pass over all modules, which either applies the hooks or removes them. */
struct pass {
    bool applies;
    enum patching_result result;
    /* The range of the addresses that it replaces, which rules most bindings out cheaply. */
    uintptr_t lowest, highest;
};

/* A writable word may be a variable that another thread is changing, and then it is left alone. So
 * is a word in a page that the program itself has made read-only, since it may be about to change
 * that page's protection again. */
static void replace(struct pass *pass, const struct dynamic_module *module, uintptr_t *place,
                    uintptr_t old_value, uintptr_t new_value) {
    enum patching_result result = PATCHED_ALL;
    if (is_writable(place))
        __atomic_compare_exchange_n(place, &old_value, new_value, false, __ATOMIC_SEQ_CST,
                                    __ATOMIC_SEQ_CST);
    else if (dynamic_was_left_writable(module, place))
        result = PATCHED_ALL_BUT_FROZEN;
    else if (!dynamic_write(module, place, new_value))
        result = PATCHING_FORBIDDEN;
    if (result > pass->result) pass->result = result;
}

static uintptr_t destination(const struct patched_function *function, bool is_hooked) {
    return (uintptr_t)(is_hooked ? hooks[function->id].replacement
                                 : next_definitions[function->id]);
}

static void patch_symbols(struct pass *pass) {
    for (const struct patched_function *each = functions; each < functions + function_count;
         each++) {
        /* The loader adds the module's bias to this value, modulo 2^64. */
        uintptr_t wanted = destination(each, pass->applies) - each->module.bias;
        uintptr_t replaced = destination(each, !pass->applies) - each->module.bias;
        for (ElfW(Sym) *symbol = each->symbol; symbol;
             symbol = dynamic_next_version(&each->module, symbol))
            if (symbol->st_value == replaced)
                replace(pass, &each->module, &symbol->st_value, replaced, wanted);
    }
}

static void patch_binding(const struct dynamic_module *module, const struct binding *binding,
                          void *context) {
    struct pass *pass = context;
    uintptr_t value = *binding->slot;
    if (value < pass->lowest || value > pass->highest) return;
    for (const struct patched_function *each = functions; each < functions + function_count;
         each++) {
        if (value != destination(each, !pass->applies) ||
            strcmp(binding->name, hooks[each->id].name) != 0)
            continue;
        bool is_inner = each->is_allocators_own && is_defined_in(each, module);
        if (!is_inner)
            replace(pass, module, binding->slot, value, destination(each, pass->applies));
    }
}

/* An allocator's calls of its own functions must keep going to the originals, or a block would be
 * counted twice. Those that are not bound yet would get the hooks, so they are bound now. */
static void bind_inner_call(const struct dynamic_module *module, const struct binding *binding,
                            void *context) {
    struct pass *pass = context;
    for (const struct patched_function *each = functions; each < functions + function_count; each++)
        if (binding->is_pending && each->is_allocators_own &&
            strcmp(binding->name, hooks[each->id].name) == 0)
            replace(pass, module, binding->slot, *binding->slot, destination(each, false));
}

static enum patching_result run_pass(bool applies) {
    struct pass pass = {.applies = applies, .lowest = UINTPTR_MAX};
    for (size_t i = 0; i < function_count; i++) {
        uintptr_t replaced = destination(&functions[i], !applies);
        if (replaced < pass.lowest) pass.lowest = replaced;
        if (replaced > pass.highest) pass.highest = replaced;
        if (applies && functions[i].id == HOOK_malloc)
            dynamic_each_binding(&functions[i].module, bind_inner_call, &pass);
    }
    /* The symbols go first, so that no lazy binding undoes the work on a module. */
    patch_symbols(&pass);
    struct dynamic_module module;
    for (const struct link_map *entry = _r_debug.r_map; entry; entry = entry->l_next)
        if (read_module(entry, &module)) dynamic_each_binding(&module, patch_binding, &pass);
    return pass.result;
}

enum patching_result patching_apply(void) {
    /* The allocator may have unmapped any of these since an earlier `detach`. */
    page_set_remove(&scan_guide.allocator_pages, NULL, (size_t)1 << 57);
    return run_pass(true);
}

enum patching_result patching_undo(void) { return run_pass(false); }
