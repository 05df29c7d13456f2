/* Follows what the dynamic loader loads and unloads, without its lock.
 *
 * dl_iterate_phdr would deadlock: its lock is held by threads that call the allocator, and an
 * annotated allocator calls the agent with its own lock held. */
#pragma once

#include "modules.h"

/* The loader's count of objects, and its value at the last scan. */
SHARED const volatile unsigned *loader_count;
SHARED _Atomic unsigned loader_count_scanned;

void loader_prepare(void);
void loader_scan(struct writer *writer);

/* Makes the writer's `scratch` if it has none. NULL without memory. */
struct module_scratch *loader_scratch(struct writer *writer);

/* Scans now, whether or not the count has changed. */
void loader_rescan(bool start_session);

INLINE bool loader_has_changed(void) {
    return *loader_count != load_relaxed(&loader_count_scanned);
}

INLINE void loader_poll(struct writer *writer) {
    if (unlikely(loader_has_changed())) loader_scan(writer);
}

/* For these two, `address` is on the caller's stack, which keeps its module loaded. */
struct module *loader_module_at(struct writer *writer, uintptr_t address);
/* After dlclose, another plugin can get the same address, link_map and unwind tables' address. */
bool loader_still_holds(struct module *module, uintptr_t address);

/* Around each dlclose. Between them, one check of a module stands. At first, every moment counts as
 * inside one, until the shim says that it will see them all. */
void loader_note_closing(bool begins);

/* True also where the loader cannot tell. */
bool loader_disowns(uintptr_t address);
