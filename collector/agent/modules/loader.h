/* Keeps track of the modules that the dynamic loader loads and unloads, without taking its lock.
 *
 * The usual way, dl_iterate_phdr, could deadlock. A thread that holds the loader's lock may be
 * waiting for an allocator's lock, while an annotated allocator calls the agent with that lock
 * held. So the agent watches the loader's count of modules instead. When that changes, it scans the
 * loader's public list, _r_debug, which debuggers read too. */
#pragma once

#include "modules.h"

/* The loader's count of modules, and the value that it had at the last scan. */
SHARED const volatile unsigned *loader_count;
SHARED _Atomic unsigned loader_count_scanned;

/* Looks up what this version of glibc offers. Called once; it may call malloc. */
void loader_prepare(void);

/* Makes the next loader_poll scan, whether or not the count has changed. */
void loader_request_scan(void);

/* Publishes the loads and unloads since the last scan. Does nothing if another thread is at it. */
void loader_scan(struct module_reporter *reporter);

/* Returns the reporter's `scratch`, which is made at the first call. NULL without memory. */
struct module_scratch *loader_scratch(struct module_reporter *reporter);

/* Scans now, whether or not the count has changed. If the process has no session yet, it starts one
 * only with `start_session`. */
void loader_rescan(bool start_session);

INLINE bool loader_has_changed(void) {
    return *loader_count != load_relaxed(&loader_count_scanned);
}

INLINE void loader_poll(struct module_reporter *reporter) {
    if (unlikely(loader_has_changed())) loader_scan(reporter);
}

/* The module that holds `address`, or NULL. Here and in loader_still_holds, the address must be on
 * the calling thread's stack, which guarantees that its code is not unloaded meanwhile. */
struct module *loader_module_at(struct module_reporter *reporter, uintptr_t address);

/* Whether the code at `address` is still this module's. After dlclose, another library can get the
 * same address, and even the same link_map, so its name and build id are compared. */
bool loader_still_holds(struct module *module, uintptr_t address);

/* The shim calls this before and after each dlclose. A module that has been checked then needs no
 * other check until the next dlclose. Without the shim, a dlclose could be running at any moment.
 * So one counts as running from the start, and the shim ends it with an extra call. */
void loader_note_closing(bool begins);

/* Whether another thread is in the middle of unloading a module. */
bool loader_is_removing(void);

/* Whether `address` is in none of the loader's modules. Also true if this glibc cannot tell. */
bool loader_disowns(uintptr_t address);

/* Call after a dlsym that may have failed, so that the program's own dlerror does not report it. */
void loader_forget_failed_lookup(void);
