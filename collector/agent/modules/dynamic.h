/* Reads and changes the symbols and the bindings of a module that the loader has mapped.
 *
 * These functions take the loader's lock, and read its memory without checks. They are meant for
 * the agent's start, while the process has one thread and no module can be unloaded. */
#pragma once

#include <link.h>

#include "../base.h"

/* Where a module's program headers and dynamic tables are in memory. */
struct dynamic_module {
    uintptr_t bias; /* added to an address in the file, it gives the address in memory */
    const ElfW(Phdr) *headers;
    size_t header_count;
    ElfW(Sym) *symbols;
    const char *names;
    const uint32_t *gnu_hash, *old_hash;
    /* The relocations of data, and then those of calls. */
    struct relocations {
        const ElfW(Rela) *first;
        size_t bytes;
    } relocations[2];
};

/* Fills in `module` from its program headers. Returns false if it has no symbols. */
bool dynamic_read_module(struct dynamic_module *module, uintptr_t bias, const ElfW(Phdr) *headers,
                         size_t header_count);

/* Calls `visit` for each module that has symbols, in the order in which they were loaded. */
void dynamic_each_module(void (*visit)(const struct dynamic_module *module, void *context),
                         void *context);

bool dynamic_holds(const struct dynamic_module *module, const void *address);

/* The symbol of the function that the module exports under this name, or NULL. */
ElfW(Sym) *dynamic_find_function(const struct dynamic_module *module, const char *name);

/* The same for a variable. */
ElfW(Sym) *dynamic_find_variable(const struct dynamic_module *module, const char *name);

/* A library can export one name in several versions. This gives the next, or NULL. */
ElfW(Sym) *dynamic_next_version(const struct dynamic_module *module, const ElfW(Sym) *symbol);

/* A word in which the loader keeps a symbol's address for a module: an entry of its global offset
 * table (GOT), or a function pointer in its data. */
struct binding {
    uintptr_t *slot;
    const char *name;
    /* With lazy binding, the loader fills in the slot only at the function's first call. */
    bool is_pending;
    bool is_table_entry; /* it is in the GOT, and so holds the address with nothing added */
};

void dynamic_each_binding(const struct dynamic_module *module,
                          void (*visit)(const struct dynamic_module *module,
                                        const struct binding *binding, void *context),
                          void *context);

/* Whether the loader left this place writable. The program may have changed that since. */
bool dynamic_was_left_writable(const struct dynamic_module *module, const void *place);

/* Stores a word in the module's memory. A read-only page is made writable for just that moment.
 * False, with nothing changed, if the system forbids that. */
bool dynamic_write(const struct dynamic_module *module, uintptr_t *place, uintptr_t value);
