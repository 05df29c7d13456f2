/* The one list of the functions that the agent hooks, which means that it takes their calls, does
 * its own work, and passes each call on to the definition that the program would have used.
 *
 * To hook another function, add its name to a list below and define it with HOOK. The build fails
 * if only one of the two is done. */
#pragma once

#include "../base.h"
#include "allocator_hooks.h"

/* free and malloc come first, because looking up the others may call them. */
#define LIBC_HOOKS(X)                                                                              \
    X(free)                                                                                        \
    X(malloc)                                                                                      \
    X(calloc)                                                                                      \
    X(realloc)                                                                                     \
    X(reallocarray)                                                                                \
    X(posix_memalign)                                                                              \
    X(aligned_alloc)                                                                               \
    X(memalign)                                                                                    \
    X(valloc)                                                                                      \
    X(pvalloc)                                                                                     \
    X(malloc_usable_size)                                                                          \
    X(prctl)                                                                                       \
    X(syscall)                                                                                     \
    X(mmap)                                                                                        \
    X(mmap64)                                                                                      \
    X(munmap)                                                                                      \
    X(mremap)                                                                                      \
    X(mprotect)                                                                                    \
    X(exit)                                                                                        \
    X(_exit)                                                                                       \
    X(_Exit)                                                                                       \
    X(sbrk)                                                                                        \
    X(execve)                                                                                      \
    X(execvpe)                                                                                     \
    X(execv)                                                                                       \
    X(execvp)                                                                                      \
    X(execl)                                                                                       \
    X(execle)                                                                                      \
    X(execlp)                                                                                      \
    X(posix_spawn)                                                                                 \
    X(posix_spawnp)                                                                                \
    X(system)                                                                                      \
    X(popen)                                                                                       \
    X(dlopen)                                                                                      \
    X(dlmopen)                                                                                     \
    X(dlclose)

/* Their next definitions are looked up only in a program that uses threads. */
#define THREAD_HOOKS(X)                                                                            \
    X(pthread_create)                                                                              \
    X(pthread_detach)                                                                              \
    X(pthread_join) X(pthread_tryjoin_np) X(pthread_timedjoin_np) X(pthread_clockjoin_np)

/* C23's forms of free. Few allocators have them yet, so their hooks pass the call on to free. */
#define SIZED_FREE_HOOKS(X) X(free_sized) X(free_aligned_sized)

/* Every form of C++'s operator new and operator delete, by its mangled name. */
#define NEW_HOOKS(X)                                                                               \
    X(_Znwm)                                                                                       \
    X(_Znam)                                                                                       \
    X(_ZnwmRKSt9nothrow_t)                                                                         \
    X(_ZnamRKSt9nothrow_t)                                                                         \
    X(_ZnwmSt11align_val_t)                                                                        \
    X(_ZnamSt11align_val_t)                                                                        \
    X(_ZnwmSt11align_val_tRKSt9nothrow_t)                                                          \
    X(_ZnamSt11align_val_tRKSt9nothrow_t)

#define DELETE_HOOKS(X)                                                                            \
    X(_ZdlPv)                                                                                      \
    X(_ZdaPv)                                                                                      \
    X(_ZdlPvm)                                                                                     \
    X(_ZdaPvm)                                                                                     \
    X(_ZdlPvRKSt9nothrow_t)                                                                        \
    X(_ZdaPvRKSt9nothrow_t)                                                                        \
    X(_ZdlPvSt11align_val_t)                                                                       \
    X(_ZdaPvSt11align_val_t)                                                                       \
    X(_ZdlPvmSt11align_val_t)                                                                      \
    X(_ZdaPvmSt11align_val_t)                                                                      \
    X(_ZdlPvSt11align_val_tRKSt9nothrow_t)                                                         \
    X(_ZdaPvSt11align_val_tRKSt9nothrow_t)

/* fork is hooked only by `attach`, so its hook is not exported. */
#define ALL_HOOKS(X)                                                                               \
    LIBC_HOOKS(X)                                                                                  \
    THREAD_HOOKS(X) X(fork) SIZED_FREE_HOOKS(X) NEW_HOOKS(X) DELETE_HOOKS(X) ALLOCATOR_HOOKS(X)

#define HOOK_ID(name, ...) HOOK_##name,
enum hook_id { ALL_HOOKS(HOOK_ID) HOOK_COUNT };

struct hook {
    const char *name;
    /* The agent's own definition, whatever the name is bound to in this process. */
    void *replacement;
};

SHARED const struct hook hooks[HOOK_COUNT];

/* For each hook, the definition that it passes calls on to. NULL if there is none, or until
 * shim_records has been called once. */
SHARED void *next_definitions[HOOK_COUNT];

/* The next definition of a function that a header declares, with the right type. */
#define NEXT(name) ((__typeof__(&name))next_definitions[HOOK_##name])

/* Begins the definition of a hook: HOOK(int, dlclose, (void *library)) { ... }
 *
 * The function is called hook_NAME inside the agent. It is also exported as NAME, which is how a
 * preloaded agent gets the program's calls. */
#define HOOK(result, name, parameters)                                                             \
    _Static_assert(HOOK_##name < HOOK_COUNT, "every hook is listed in hooks.h");                   \
    result hook_##name parameters;                                                                 \
    EXPORT result name parameters __attribute__((alias("hook_" #name)));                           \
    result hook_##name parameters

/* Sets a hook's next definition to the one that follows the agent in the loader's search order. */
void hook_find_next(enum hook_id id);
