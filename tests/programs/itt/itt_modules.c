/* itt_modules LIBRARY HOW: maps a library without the dynamic loader, reports it through ITT, and
 * calls it. HOW chooses the address ranges that are reported, since runtimes differ in that. */
#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "../annotate.h"

static __itt_heap_function pool;

KEEP static void allocate(uintptr_t address) {
    allocated(pool, address, 64);
    used(NULL);
}

static uintptr_t down(uintptr_t address) { return address / 4096 * 4096; }

static void map_and_call(const char *path, const char *how, uintptr_t block) {
    enum { ROOM = 1 << 20 };
    int file = open(path, O_RDONLY);
    Elf64_Ehdr *header = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, file, 0);
    char *base = mmap(NULL, ROOM, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *end = base;
    Elf64_Phdr *segment = (Elf64_Phdr *)((char *)header + header->e_phoff);
    for (int i = 0; i < header->e_phnum; i++, segment++) {
        if (segment->p_type != PT_LOAD) continue;
        char *start = base + segment->p_vaddr, *page = base + down(segment->p_vaddr);
        end = start + segment->p_memsz;
        mmap(page, (size_t)(end - page), PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, file,
             (off_t)down(segment->p_offset));
        if (strcmp(how, "segments") == 0) __itt_module_load(start, end - 1, path);
        if (strcmp(how, "pages") == 0)
            __itt_module_load(page, (char *)down((uintptr_t)end + 4095), path);
    }
    if (strcmp(how, "image") == 0) __itt_module_load(base, end, path);
    if (strcmp(how, "room") == 0) __itt_module_load(base, base + ROOM, path);
    char *entry = base + header->e_entry;
    if (strcmp(how, "fragment") == 0) __itt_module_load(entry, entry + 77, path);
    __itt_module_object object = {.module_name = "jit-1234",
                                  .section_number = 1,
                                  .section_array =
                                      &(__itt_section_info){.start_addr = entry, .size = 77}};
    if (strcmp(how, "jit") == 0) __itt_module_load_with_sections(&object);
    ((void (*)(void (*)(uintptr_t), uintptr_t))(uintptr_t)entry)(allocate, block);
    usleep(30 * 1000);
    if (strcmp(how, "jit") == 0) __itt_module_unload_with_sections(&object);
    __itt_module_unload(base);
}

int main(int count, char **arguments) {
    CHECK(count == 3);
    pool = __itt_heap_function_create("get", "pool");
    map_and_call(arguments[1], arguments[2], 0x100);
    map_and_call(arguments[1], arguments[2], 0x200);
    return 0;
}
