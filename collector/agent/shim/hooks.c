/* The tables that are made from the list of hooked functions. */
#include "hooks.h"

#include <dlfcn.h>

/* Only the address of each hook is needed here, so it is declared under another name and without
 * its real type. */
#define DECLARE(name, ...) SHARED char code_of_##name[] __asm__("hook_" #name);
ALL_HOOKS(DECLARE)

#define DESCRIBE(name, ...) {#name, code_of_##name},
const struct hook hooks[HOOK_COUNT] = {ALL_HOOKS(DESCRIBE)};

/* Before glibc 2.34, dlsym itself calls calloc. It copes when that call fails. */
static void *no_calloc_yet(size_t count UNUSED, size_t size UNUSED) { return NULL; }

void *next_definitions[HOOK_COUNT] = {[HOOK_calloc] = no_calloc_yet};

void hook_find_next(enum hook_id id) { next_definitions[id] = dlsym(RTLD_NEXT, hooks[id].name); }
