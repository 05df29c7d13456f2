/* Every module that the process has been seen to hold, from the loader or reported through ITT.
 *
 * A module is an identity: this file at this address. It is never freed, so an unwind rule or a
 * site that names it stays right when something else is loaded in its place, or it comes back. */
#pragma once

#include "../session.h"
#include "../stacks/eh_frame.h"

struct module {
    enum module_source source;
    uintptr_t start, end, bias;
    struct address_range code;
    /* As its source spells it. `path` is the same made absolute, where that is a file. */
    const char *name, *path;
    uint64_t itt_id;
    uint8_t build_id[MAX_BUILD_ID];
    uint32_t build_id_size;
    uintptr_t build_id_address;
    uint64_t file_size, file_mtime_ns;
    struct unwind_tables unwind;

    _Atomic bool loaded, permanent;
    _Atomic uint32_t last_scan;
    _Atomic uint64_t checked_at; /* left to loader_still_holds */
    struct record_cache record;
    struct module *older;
};

/* Rises at every load and unload. */
SHARED _Atomic uint32_t modules_epoch;

struct module *modules_newest(void);

/* The lasting module equal to `draft`, or NULL if there is no room for another. `complete` is
 * called on the draft if it is new, to fill in what is costly to learn. */
struct module *module_intern(struct module *draft, void (*complete)(struct module *draft));

/* Publishes the change, if it is one. `module` is NULL for one that there was no room for. */
void module_mark_loaded(struct writer *writer, struct module *module, enum module_source source);
void module_mark_unloaded(struct writer *writer, struct module *module);

uint32_t module_record_id(struct session *session, struct module *module);
bool module_holds(const struct module *module, uintptr_t start, size_t size);
struct module *module_loaded_at(enum module_source source, uintptr_t address);

/* A forked child holds what its parent held, without having loaded it. */
void modules_publish_inherited(struct session *session);
