#include "dynamic.h"

#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>

/* The kinds of relocation that store a symbol's address. */
#if defined(__x86_64__)
enum { BINDS_CALL = R_X86_64_JUMP_SLOT, BINDS_GOT = R_X86_64_GLOB_DAT, BINDS_DATA = R_X86_64_64 };
#elif defined(__aarch64__)
enum {
    BINDS_CALL = R_AARCH64_JUMP_SLOT,
    BINDS_GOT = R_AARCH64_GLOB_DAT,
    BINDS_DATA = R_AARCH64_ABS64,
};
#else
enum { BINDS_CALL = -1, BINDS_GOT = -2, BINDS_DATA = -3 };
#endif

static const ElfW(Phdr) *segment_at(const struct dynamic_module *module, uint32_t type,
                                    const void *address) {
    for (size_t i = 0; i < module->header_count; i++) {
        const ElfW(Phdr) *header = &module->headers[i];
        if (header->p_type == type &&
            (uintptr_t)address - module->bias - header->p_vaddr < header->p_memsz)
            return header;
    }
    return NULL;
}

bool dynamic_holds(const struct dynamic_module *module, const void *address) {
    return segment_at(module, PT_LOAD, address);
}

static void read_dynamic_section(struct dynamic_module *module, const ElfW(Dyn) *entry) {
    size_t relative_count = 0;
    for (; entry->d_tag != DT_NULL; entry++) {
        /* The loader adds the bias to these addresses in place, unless the section is read-only,
         * as the vDSO's is. */
        uintptr_t value = entry->d_un.d_val;
        void *address = (void *)(value < module->bias ? value + module->bias : value);
        switch (entry->d_tag) {
        case DT_SYMTAB: module->symbols = address; break;
        case DT_STRTAB: module->names = address; break;
        case DT_GNU_HASH: module->gnu_hash = address; break;
        case DT_HASH: module->old_hash = address; break;
        case DT_RELA: module->relocations[0].first = address; break;
        case DT_RELASZ: module->relocations[0].bytes = value; break;
        case DT_RELACOUNT: relative_count = value; break;
        case DT_JMPREL: module->relocations[1].first = address; break;
        case DT_PLTRELSZ: module->relocations[1].bytes = value; break;
        }
    }
    /* Most relocations name no symbol. The linker puts those first, and says how many they are. */
    module->relocations[0].first += relative_count;
    module->relocations[0].bytes -= relative_count * sizeof(ElfW(Rela));
}

struct module_visit {
    void (*visit)(const struct dynamic_module *module, void *context);
    void *context;
};

bool dynamic_read_module(struct dynamic_module *module, uintptr_t bias, const ElfW(Phdr) *headers,
                         size_t header_count) {
    *module =
        (struct dynamic_module){.bias = bias, .headers = headers, .header_count = header_count};
    for (size_t i = 0; i < header_count; i++)
        if (headers[i].p_type == PT_DYNAMIC)
            read_dynamic_section(module, (const void *)(bias + headers[i].p_vaddr));
    return module->symbols && module->names;
}

static int visit_module(struct dl_phdr_info *info, size_t size UNUSED, void *data) {
    const struct module_visit *wanted = data;
    struct dynamic_module module;
    if (dynamic_read_module(&module, info->dlpi_addr, info->dlpi_phdr, info->dlpi_phnum))
        wanted->visit(&module, wanted->context);
    return 0;
}

void dynamic_each_module(void (*visit)(const struct dynamic_module *module, void *context),
                         void *context) {
    dl_iterate_phdr(visit_module, &(struct module_visit){visit, context});
}

static bool exports_as(const struct dynamic_module *module, uint32_t index, const char *name) {
    const ElfW(Sym) *symbol = &module->symbols[index];
    return symbol->st_shndx != SHN_UNDEF && strcmp(module->names + symbol->st_name, name) == 0;
}

/* A GNU hash table is four counts, a Bloom filter, the buckets, and a hash for each exported
 * symbol. A bucket gives its first symbol, and the lowest bit of a hash marks its last one. */
static ElfW(Sym) *find_by_gnu_hash(const struct dynamic_module *module, const char *name,
                                   uint32_t first) {
    const uint32_t *table = module->gnu_hash;
    uint32_t bucket_count = table[0], first_exported = table[1], filter_words = table[2];
    const uint32_t *buckets = (const uint32_t *)((const uintptr_t *)(table + 4) + filter_words);
    const uint32_t *hashes = buckets + bucket_count;
    uint32_t hash = 5381;
    for (const char *letter = name; *letter; letter++) hash = hash * 33 + (uint8_t)*letter;
    for (uint32_t index = bucket_count ? buckets[hash % bucket_count] : 0; index; index++) {
        uint32_t listed = hashes[index - first_exported];
        if (index >= first && (listed | 1) == (hash | 1) && exports_as(module, index, name))
            return &module->symbols[index];
        if (listed & 1) break;
    }
    return NULL;
}

/* The first match among the symbols from number `first` on. */
static ElfW(Sym) *find_from(const struct dynamic_module *module, const char *name, uint32_t first) {
    if (module->gnu_hash) return find_by_gnu_hash(module, name, first);
    /* The older kind of table is rare. Its second word is the number of symbols. */
    for (uint32_t index = first; module->old_hash && index < module->old_hash[1]; index++)
        if (exports_as(module, index, name)) return &module->symbols[index];
    return NULL;
}

static ElfW(Sym) *if_of_type(ElfW(Sym) *symbol, int type) {
    return symbol && ELF64_ST_TYPE(symbol->st_info) == type ? symbol : NULL;
}

ElfW(Sym) *dynamic_find_function(const struct dynamic_module *module, const char *name) {
    return if_of_type(find_from(module, name, 1), STT_FUNC);
}

ElfW(Sym) *dynamic_find_variable(const struct dynamic_module *module, const char *name) {
    return if_of_type(find_from(module, name, 1), STT_OBJECT);
}

ElfW(Sym) *dynamic_next_version(const struct dynamic_module *module, const ElfW(Sym) *symbol) {
    return find_from(module, module->names + symbol->st_name,
                     (uint32_t)(symbol - module->symbols) + 1);
}

void dynamic_each_binding(const struct dynamic_module *module,
                          void (*visit)(const struct dynamic_module *module,
                                        const struct binding *binding, void *context),
                          void *context) {
    for (size_t table = 0; table < LENGTH(module->relocations); table++) {
        const ElfW(Rela) *entry = module->relocations[table].first;
        for (size_t left = module->relocations[table].bytes / sizeof *entry; left;
             left--, entry++) {
            int type = (int)ELF64_R_TYPE(entry->r_info);
            uintptr_t *slot = (uintptr_t *)(module->bias + entry->r_offset);
            if ((type != BINDS_CALL && type != BINDS_GOT && type != BINDS_DATA) ||
                (uintptr_t)slot % sizeof *slot)
                continue;
            const ElfW(Sym) *symbol = &module->symbols[ELF64_R_SYM(entry->r_info)];
            /* A pending slot leads back into the module's own code, which then asks the loader. */
            bool is_pending = type == BINDS_CALL && dynamic_holds(module, (const void *)*slot) &&
                              *slot != module->bias + symbol->st_value;
            visit(module,
                  &(struct binding){slot, module->names + symbol->st_name, is_pending,
                                    type != BINDS_DATA},
                  context);
        }
    }
}

static int protection_of(const struct dynamic_module *module, const void *place, size_t page_size) {
    /* After relocation, the loader makes the whole pages of the RELRO segment read-only. */
    const ElfW(Phdr) *relro = segment_at(module, PT_GNU_RELRO, place);
    if (relro &&
        (uintptr_t)place < (module->bias + relro->p_vaddr + relro->p_memsz) / page_size * page_size)
        return PROT_READ;
    uint32_t flags = segment_at(module, PT_LOAD, place)->p_flags;
    return PROT_READ | (flags & PF_W ? PROT_WRITE : 0) | (flags & PF_X ? PROT_EXEC : 0);
}

bool dynamic_was_left_writable(const struct dynamic_module *module, const void *place) {
    return protection_of(module, place, getauxval(AT_PAGESZ)) & PROT_WRITE;
}

bool dynamic_write(const struct dynamic_module *module, uintptr_t *place, uintptr_t value) {
    size_t page_size = getauxval(AT_PAGESZ);
    uintptr_t page = (uintptr_t)place / page_size * page_size;
    int protection = protection_of(module, place, page_size);
    /* A page of code stays executable throughout. Under a policy such as systemd's
     * MemoryDenyWriteExecute, that right could be given up but never taken back. */
    bool is_read_only = !(protection & PROT_WRITE);
    if (is_read_only && sys(mprotect, page, page_size, protection | PROT_WRITE) < 0) return false;
    __atomic_store_n(place, value, __ATOMIC_RELAXED);
    if (is_read_only) sys(mprotect, page, page_size, protection);
    return true;
}
