#include "elf_image.h"

#include <fcntl.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/uio.h>

bool peek(void *to, uintptr_t from, size_t size, bool pinned) {
    if (pinned) {
        memcpy(to, (const void *)from, size);
        return true;
    }
    struct iovec local = {to, size}, remote = {(void *)from, size};
    return sys(process_vm_readv, sys(gettid), &local, 1, &remote, 1, 0) == (long)size;
}

static bool peek_text(char text[MAX_PATH], uintptr_t from, bool pinned) {
    enum { PIECE = 256 }; /* aligned pieces never cross into a page that the text does not reach */
    if (pinned) return peek(text, from, strnlen((const char *)from, MAX_PATH - 1) + 1, true);
    for (size_t done = 0, size; done + PIECE < MAX_PATH; done += size) {
        size = PIECE - (from + done) % PIECE;
        if (!peek(text + done, from + done, size, false)) return false;
        if (memchr(text + done, '\0', size)) return true;
    }
    return false;
}

/* Copies the module's program headers into the scratch, and returns how many there are. */
static size_t read_program_headers(struct module_scratch *scratch,
                                   const struct image_place *place) {
    uintptr_t address = getauxval(AT_PHDR);
    size_t count = getauxval(AT_PHNUM);
    if (place->base) {
        ElfW(Ehdr) file;
        if (!peek(&file, place->base, sizeof file, place->pinned) ||
            memcmp(file.e_ident, ELFMAG, SELFMAG) != 0)
            return 0;
        address = place->base + file.e_phoff;
        count = file.e_phnum;
    }
    size_t size = count * sizeof *scratch->headers;
    /* Tools that edit ELF files move the headers to where they need not be mapped. */
    bool pinned =
        place->pinned && (!place->base || address + size <= place->base + settings.page_size);
    return count <= MAX_PROGRAM_HEADERS && peek(scratch->headers, address, size, pinned) ? count
                                                                                         : 0;
}

/* Looks for the build id in a segment of notes. Returns false only if that has been unmapped. */
static bool find_build_id(struct module_scratch *scratch, const ElfW(Phdr) *header, bool pinned) {
    struct module *draft = &scratch->draft;
    uintptr_t address = draft->bias + header->p_vaddr;
    size_t size =
        header->p_filesz < sizeof scratch->notes ? header->p_filesz : sizeof scratch->notes;
    size_t alignment = header->p_align == 8 ? 8 : 4;
    if (!module_holds(draft, address, size)) return true;
    if (!peek(scratch->notes, address, size, pinned)) return false;
    for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= size;) {
        const ElfW(Nhdr) *note = (const void *)(scratch->notes + at);
        size_t value = round_up(at + sizeof *note + note->n_namesz, alignment);
        if (value + note->n_descsz > size) break;
        if (note->n_type == NT_GNU_BUILD_ID && note->n_namesz == sizeof ELF_NOTE_GNU &&
            note->n_descsz <= MAX_BUILD_ID && memcmp(note + 1, ELF_NOTE_GNU, note->n_namesz) == 0) {
            memcpy(draft->build_id, scratch->notes + value, note->n_descsz);
            draft->build_id_size = note->n_descsz;
            draft->build_id_address = address + value;
        }
        at = round_up(value + note->n_descsz, alignment);
    }
    return true;
}

/* Fills in the draft's address ranges. Returns false if the headers do not belong to the module of
 * `map`, which is told by the address of the dynamic section. */
static bool read_segments(struct module_scratch *scratch, size_t count,
                          const struct link_map *map) {
    struct module *draft = &scratch->draft;
    size_t readable = 0;
    bool matches = false;
    for (const ElfW(Phdr) *header = scratch->headers; count--; header++) {
        uintptr_t start = draft->bias + header->p_vaddr, end = start + header->p_memsz;
        if (header->p_type == PT_DYNAMIC) matches = start == (uintptr_t)map->l_ld;
        if (header->p_type == PT_GNU_EH_FRAME) draft->unwind.header = start;
        if (header->p_type != PT_LOAD) continue;
        if ((header->p_flags & PF_X) && !draft->code.end) {
            draft->code = (struct address_range){start, end};
            draft->code_file_offset =
                header->p_offset <= UINT32_MAX ? (uint32_t)header->p_offset : 0;
        }
        if (start < draft->start) draft->start = start;
        if (end > draft->end) draft->end = end;
        if (header->p_flags & PF_X) draft->last_code_end = end;
        if ((header->p_flags & PF_R) && readable < MAX_READABLE_RANGES)
            draft->unwind.readable[readable++] = (struct address_range){start, end};
    }
    return matches;
}

void identify_file(struct module *draft) {
    struct module_scratch *scratch = (struct module_scratch *)draft;
    const char *name = *draft->name ? draft->name : settings.executable;
    struct stat file;
    draft->path = name;
    if (sys(newfstatat, AT_FDCWD, name, &file, 0) < 0) return;
    draft->file_size = (uint64_t)file.st_size;
    draft->file_mtime_ns =
        (uint64_t)file.st_mtim.tv_sec * 1000000000 + (uint64_t)file.st_mtim.tv_nsec;
    if (name[0] == '/') return;
    while (strncmp(name, "./", 2) == 0) name += 2;
    long size = sys(getcwd, scratch->path, MAX_PATH);
    if (size <= 0 || (size_t)size + strlen(name) >= MAX_PATH) return;
    strcpy(stpcpy(scratch->path + size - 1, "/"), name);
    draft->path = scratch->path;
}

bool elf_image_module(struct module_scratch *scratch, const struct image_place *place,
                      struct module **module) {
    scratch->draft = (struct module){
        .source = SOURCE_LOADER,
        .start = UINTPTR_MAX,
        .bias = place->map.l_addr,
        .name = scratch->name,
    };
    size_t count = read_program_headers(scratch, place);
    if (!read_segments(scratch, count, &place->map) ||
        !peek_text(scratch->name, (uintptr_t)place->map.l_name, place->pinned))
        return false;
    for (const ElfW(Phdr) *header = scratch->headers; count--; header++)
        if (header->p_type == PT_NOTE && !find_build_id(scratch, header, place->pinned))
            return false;
    scratch->name[MAX_PATH - 1] = '\0';
    *module = module_intern(&scratch->draft, identify_file);
    return true;
}
