/* Reads a loaded module's address range, build id and unwind tables from its ELF headers in
 * memory. */
#pragma once

#include <link.h>

#include "modules.h"

enum { MAX_PROGRAM_HEADERS = 48 };

/* Room to work in while a module is read. */
struct module_scratch {
    struct module draft; /* first, so that identify_file can get from it to the rest */
    char name[MAX_PATH], path[MAX_PATH];
    ElfW(Phdr) headers[MAX_PROGRAM_HEADERS];
    _Alignas(8) char notes[1024];
};

/* Copies from the process's own memory. `pinned` says that the memory is certain to stay mapped.
 * Otherwise another thread may unload it at any moment, so the kernel does the copy, and a missing
 * page gives false instead of a crash. */
bool peek(void *to, uintptr_t from, size_t size, bool pinned);

/* Where to find a module: a copy of the loader's entry for it, and the start of its file. */
struct image_place {
    struct link_map map;
    /* Where the file's first byte is mapped. 0 for the main program, whose headers the kernel
     * points to. */
    uintptr_t base;
    bool pinned;
};

/* Sets `module` to the entry for the module at `place`, or to NULL if there is no room for one.
 * Returns false if the memory has been unmapped, or now holds something else. */
bool elf_image_module(struct module_scratch *scratch, const struct image_place *place,
                      struct module **module);

/* Fills in the absolute path, size and time of the draft's file. The daemon reads the file later
 * and from another working directory, and needs these to find it and to notice that it has changed.
 * `draft` must be the one inside a module_scratch. */
void identify_file(struct module *draft);
