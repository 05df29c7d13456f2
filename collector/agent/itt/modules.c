/* ITT's module calls, by which a program reports code that it has mapped or generated itself. */
#include "../handles.h"
#include "../modules/elf_image.h"
#include "../modules/loader.h"
#include "../writer.h"
#include "calls.h"

/* The module that is now loaded under a key. The key is made from what its unload call will
 * give. */
struct slot {
    _Atomic(struct module *) module;
};

/* Loads `draft` under the key, in place of what was there. With NULL, only unloads. */
static void replace(uint64_t key, struct module *draft) {
    struct writer *writer = writer_begin(true);
    if (!writer) return;
    struct module_reporter *reporter = &writer->modules;
    loader_poll(reporter);
    /* Only __itt_module_load names a file. Its size and time are read at every load, since the file
     * may have been replaced. */
    if (draft && !draft->itt_id && *draft->name && loader_scratch(reporter)) {
        reporter->scratch->draft = *draft;
        identify_file(draft = &reporter->scratch->draft);
    }
    struct slot *slot = handle_find(key);
    if (!slot && draft) slot = handle_add(key, &(struct slot){0}, sizeof *slot);
    struct module *module = slot && draft ? module_intern(draft, NULL) : NULL;
    struct module *former = slot ? atomic_exchange(&slot->module, module) : NULL;
    if (former && former != module) module_mark_unloaded(reporter, former);
    if (draft) module_mark_loaded(reporter, module, SOURCE_ITT);
    writer_end(writer);
}

static uint64_t key_of_start(uintptr_t start) { return hash_word(HANDLE_MODULE, start); }

/* Identifies a module that is given by its sections. Its id is used if it has one. Its address
 * would not do, as it may have no sections. Its name is the last resort: LLVM's names are hashes of
 * the code, so two modules can share one. */
static uint64_t key_of_object(const struct itt_module *object) {
    uint64_t key = hash_bytes(HANDLE_MODULE, object->id, sizeof object->id);
    bool has_id = object->id[0] || object->id[1] || object->id[2];
    return has_id ? key : hash_text(key, object->name ?: "");
}

void itt_module_load(uintptr_t start, uintptr_t end, const char *path) {
    struct module draft = {
        .source = SOURCE_ITT,
        .start = start,
        .end = end,
        .bias = start,
        .name = path ?: "",
    };
    replace(key_of_start(start), &draft);
}

void itt_module_unload(uintptr_t start) { replace(key_of_start(start), NULL); }

void itt_module_load_with_sections(const struct itt_module *object) {
    if (!object) return;
    struct module draft = {
        .source = SOURCE_ITT,
        .name = object->name ?: "",
        .itt_id = key_of_object(object),
    };
    for (size_t i = 0; object->sections && i < object->section_count; i++) {
        const struct itt_section *section = &object->sections[i];
        if (!section->start || !section->size) continue;
        if (!draft.start || section->start < draft.start) draft.start = section->start;
        if (section->start + section->size > draft.end) draft.end = section->start + section->size;
    }
    draft.bias = draft.start;
    replace(draft.itt_id, &draft);
}

void itt_module_unload_with_sections(const struct itt_module *object) {
    if (object) replace(key_of_object(object), NULL);
}
