#include "modules.h"

#include <string.h>

_Atomic uint32_t modules_epoch;

static struct arena arena = {.limit = 16 << 20};
static struct index identities;
static _Atomic(struct module *) newest;

/* Pairs with the exchange in module_intern. */
struct module *modules_newest(void) { return load_acquire(&newest); }

static uint64_t identity_of(const struct module *module) {
    uint64_t words[] = {
        module->source,        module->start,
        module->end,           module->itt_id,
        module->unwind.header, module->source == SOURCE_ITT ? module->file_mtime_ns : 0};
    uint64_t hash = hash_text(hash_bytes(0, words, sizeof words), module->name);
    /* Dropping the top bits keeps all keys in the index's first page. Each page that is touched
     * costs every process a page fault at its start. */
    return hash_bytes(hash, module->build_id, module->build_id_size) >> 3;
}

struct module *module_intern(struct module *draft, void (*complete)(struct module *draft)) {
    uint64_t identity = identity_of(draft);
    struct module *known = (struct module *)index_find(&identities, identity);
    if (known) return known;
    if (!draft->path) draft->path = draft->name;
    if (complete) complete(draft);
    struct module *module = arena_take(&arena, sizeof *module);
    if (!module) return NULL;
    *module = *draft;
    module->name = arena_copy_text(&arena, draft->name);
    module->path = draft->path == draft->name ? module->name : arena_copy_text(&arena, draft->path);
    if (!module->name || !module->path) return NULL;
    /* The module goes into the list before the index, so that whoever finds it in the index also
     * finds it in the list. If two threads add the same module, the loser's entry stays in the list
     * but is never marked as loaded. */
    module->older = load_relaxed(&newest);
    while (!atomic_compare_exchange_weak(&newest, &module->older, module)) {}
    return (struct module *)index_add(&identities, &arena, identity, (uintptr_t)module);
}

static struct module_record *record_at(struct session *session, uint32_t id) {
    return table_record(&session->segment, TABLE_MODULES, id);
}

/* Pairs with the engine's acquire loads in Reader.read_words: a record with a state is complete. */
static void publish_state(struct module_record *record, const struct module *module) {
    store_release(&record->state, load_relaxed(&module->loaded) ? MODULE_LOADED : MODULE_UNLOADED);
}

uint32_t module_record_id(struct session *session, struct module *module) {
    uint32_t id;
    if (record_recall(&module->record, session, &id)) return id;
    struct module_record *record;
    id = table_append(&session->segment, TABLE_MODULES, 1, (void **)&record);
    if (id) {
        record->source = module->source;
        /* An ITT host's module is shown as the host spells it. */
        const char *shown = module->source == SOURCE_ITT ? module->name : module->path;
        record->path = segment_add_name(&session->segment, shown, MAX_PATH);
        if (shown != module->path)
            record->file = segment_add_name(&session->segment, module->path, MAX_PATH);
        record->code_start = module->code.start;
        record->code_end = module->code.end;
        record->code_file_offset = module->code_file_offset;
        record->start = module->start;
        record->end = module->end;
        record->bias = module->bias;
        record->file_size = module->file_size;
        record->file_mtime_ns = module->file_mtime_ns;
        record->build_id_size = module->build_id_size;
        memcpy(record->build_id, module->build_id, MAX_BUILD_ID);
    }
    if (record_remember(&module->record, session, &id) && id) publish_state(record, module);
    return id;
}

static void publish_change(struct module_reporter *reporter, struct module *module,
                           enum event_kind kind) {
    add_relaxed(&modules_epoch, 1);
    uint32_t id = module_record_id(reporter->session, module);
    if (!id) return;
    struct module_record *record = record_at(reporter->session, id);
    if (kind == EVENT_MODULE_LOAD) add_relaxed(&record->loads, 1);
    store_relaxed(kind == EVENT_MODULE_LOAD ? &record->loaded_stamp : &record->unloaded_stamp,
                  clock_stamp());
    publish_state(record, module);
    lane_offer(reporter->lane, (struct event){.kind = kind, .address = id});
}

void module_mark_loaded(struct module_reporter *reporter, struct module *module,
                        enum module_source source) {
    if (module && (load_relaxed(&module->loaded) || atomic_exchange(&module->loaded, true))) return;
    add_relaxed(&reporter->session->segment.header->module_loads[source], 1);
    if (module) publish_change(reporter, module, EVENT_MODULE_LOAD);
}

void module_mark_unloaded(struct module_reporter *reporter, struct module *module) {
    if (load_relaxed(&module->loaded) && atomic_exchange(&module->loaded, false))
        publish_change(reporter, module, EVENT_MODULE_UNLOAD);
}

bool module_holds(const struct module *module, uintptr_t start, size_t size) {
    /* The end counts as inside: some ITT hosts give the last byte, not the one after it. */
    if (module->source == SOURCE_ITT) return start >= module->start && start <= module->end;
    /* The kernel leaves holes between a program's segments, and other modules may lie in them. */
    for (size_t i = 0; i < MAX_READABLE_RANGES; i++)
        if (start >= module->unwind.readable[i].start &&
            start + size <= module->unwind.readable[i].end)
            return true;
    return false;
}

struct module *module_loaded_at(enum module_source source, uintptr_t address) {
    for (struct module *module = modules_newest(); module; module = module->older)
        if (module->source == source && load_relaxed(&module->loaded) &&
            module_holds(module, address, 1))
            return module;
    return NULL;
}

void modules_publish_inherited(struct session *session) {
    for (struct module *module = modules_newest(); module; module = module->older)
        if (load_relaxed(&module->loaded)) module_record_id(session, module);
}
