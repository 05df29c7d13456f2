/* The list of every module that the process has held, whether the loader mapped it or the program
 * reported it through ITT. A module is the program's executable, a shared library, or a piece of
 * generated code.
 *
 * An entry stands for one file at one address, and is never freed. So an unwind rule or a site that
 * points to it stays right after the module is unloaded, and if it is loaded there again. */
#pragma once

#include "../segment/lane.h"
#include "../session.h"
#include "../stacks/eh_frame.h"

struct module {
    enum module_source source;
    uintptr_t start, end;
    uintptr_t bias;            /* added to an address in the file, it gives the address in memory */
    struct address_range code; /* its first executable segment */
    uint32_t code_file_offset; /* where that segment starts in the file */
    uintptr_t last_code_end;   /* where its last executable segment ends */
    /* `name` is as the loader or the ITT host gave it. For a file, `path` is its absolute path. */
    const char *name, *path;
    uint64_t itt_id;
    uint8_t build_id[MAX_BUILD_ID];
    uint32_t build_id_size;
    uintptr_t build_id_address;
    uint64_t file_size, file_mtime_ns;
    struct unwind_tables unwind;

    _Atomic bool loaded;
    _Atomic bool permanent;      /* it came with the program, and cannot be unloaded */
    _Atomic uint32_t last_scan;  /* the number of the last scan that found it, or 0 */
    _Atomic uint64_t checked_at; /* when loader_still_holds last checked it */
    struct record_cache record;
    struct module *older;
};

/* What a thread needs to look for modules and to publish what it finds. Each writer has one. */
struct module_reporter {
    struct session *session;
    struct lane *lane;
    /* Room for reading a module's headers, which would not fit on a small stack. */
    struct module_scratch *scratch;
};

/* Counts the loads and unloads, so that a change in the set of modules can be noticed. */
SHARED _Atomic uint32_t modules_epoch;

/* The start of the list, which goes on through `older`. */
struct module *modules_newest(void);

/* Returns the list's entry for the module that `draft` describes, and adds one if there is none.
 * NULL if there is no room. For a new entry, `complete` is first called on the draft, to fill in
 * what is costly to find out. */
struct module *module_intern(struct module *draft, void (*complete)(struct module *draft));

/* These two publish a load or an unload, unless the module is already in that state. A load of NULL
 * is only counted: it stands for a module that there was no room for. */
void module_mark_loaded(struct module_reporter *reporter, struct module *module,
                        enum module_source source);
void module_mark_unloaded(struct module_reporter *reporter, struct module *module);

/* The id of the module's record in the segment, which is added if it is new. 0 if there is no
 * room. */
uint32_t module_record_id(struct session *session, struct module *module);
bool module_holds(const struct module *module, uintptr_t start, size_t size);

INLINE bool module_has_code_at(const struct module *module, uintptr_t address) {
    return address >= module->code.start && address < module->last_code_end;
}

struct module *module_loaded_at(enum module_source source, uintptr_t address);

/* Adds records for the modules that a forked child got from its parent. They count as no load. */
void modules_publish_inherited(struct session *session);
