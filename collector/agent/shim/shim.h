/* The malloc shim: the hooks through which the agent sees an unmodified program's allocations.
 *
 * The shim takes effect only when the agent is preloaded. An ITT host opens the agent with local
 * scope, and then no call of the program is bound to these definitions. */
#pragma once

#include "fast_path.h"
#include "hooks.h"

enum shim_state { SHIM_NOT_STARTED, SHIM_FORWARDING, SHIM_RECORDING };
SHARED enum shim_state shim_state;

/* Finds every hook's next definition, and prepares the agent to record. */
void shim_start(void);

/* The parts of shim_start that belong to the other files of this folder. */
void shim_start_malloc(void);
void shim_start_operators(void);
void shim_start_watching_dlclose(void);
void shim_rebind_allocators(void);

/* Finds what the hooks of threads need. They call it themselves, unless `attach` has. */
void shim_start_threads(void);

/* Where the library that holds an address starts; NULL if none does. */
const void *library_of(const void *address);

/* Whether the program has jemalloc, tcmalloc or mimalloc as a shared library. */
bool shim_has_allocator_to_rebind(void);

/* The functions of mimalloc that its hooks call. Each is NULL if this version lacks it. */
struct mimalloc_queries {
    bool (*is_in_heap_region)(const void *block);
    void *(*backing_heap)(void);
    bool (*visit_blocks)(const void *heap, bool visit_all,
                         bool (*visit)(const void *heap, const void *area, void *block, size_t size,
                                       void *context),
                         void *context);
};
SHARED struct mimalloc_queries mimalloc_queries;
struct dynamic_module;
void shim_find_mimalloc_queries(const struct dynamic_module *module);

/* For each C++ operator, whether its next definition is in the same library as the next malloc. */
SHARED bool is_allocators_operator[HOOK_COUNT];

/* Every hook calls this first. It returns false if the hook must only pass the call on, as for the
 * allocations that shim_start itself causes.
 *
 * The first call starts the shim. Creating a thread allocates, so that call comes while there is
 * only one, unless the program has its own malloc. Other threads then pass their calls on. */
INLINE bool shim_records(void) {
    if (unlikely(shim_state == SHIM_NOT_STARTED)) shim_start();
    return likely(shim_state == SHIM_RECORDING);
}
