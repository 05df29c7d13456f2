/* Reads what the agent needs to know of a loaded ELF file from its mapped headers. */
#pragma once

#include <link.h>

#include "modules.h"

enum { MAX_PROGRAM_HEADERS = 48 };

struct module_scratch {
    struct module draft; /* first, so that the scratch can be found from it */
    char name[MAX_PATH], path[MAX_PATH];
    ElfW(Phdr) headers[MAX_PROGRAM_HEADERS];
    _Alignas(8) char notes[1024];
};

/* Copies the process's own memory. Unless that is `pinned`, another thread may unmap it at any
 * moment, so the kernel does the copy and a fault is just a failure. */
bool peek(void *to, uintptr_t from, size_t size, bool pinned);

struct image_place {
    struct link_map map;
    /* Where the file's first byte is mapped. 0 for the main program, whose headers the kernel
     * points to. */
    uintptr_t base;
    bool pinned;
};

/* False if the memory is gone or is not that file. `module` becomes NULL if there is no room. */
bool elf_image_module(struct module_scratch *scratch, const struct image_place *place,
                      struct module **module);

/* Notes the size, time and full path of the file that a scratch's draft names, if it is one: the
 * daemon has another working directory, and looks later. */
void identify_file(struct module *draft);
