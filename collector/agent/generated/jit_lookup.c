#include "jit_lookup.h"

#include <string.h>

#include "../modules/dynamic.h"
#include "../modules/modules.h"
#include "jit_methods.h"

#define TEXT_OF(name) #name
#define EXPANDED_TEXT_OF(name) TEXT_OF(name)

enum { MOST_NESTED_METHODS = 8 };

static _Atomic(struct jit_table *) table;
static _Atomic uint32_t searched_epoch; /* the value of modules_epoch at the last search */

/* The library cannot be unloaded, so its memory is safe to read. The function needs no relocation,
 * so it can be called even while another thread is still loading the library. */
static struct jit_table *table_in(const struct module *module) {
    const char *slash = strrchr(module->name, '/');
    if (module->source != SOURCE_LOADER || !load_relaxed(&module->loaded) ||
        strcmp(slash ? slash + 1 : module->name, JIT_LIBRARY) != 0)
        return NULL;
    const ElfW(Ehdr) *file = (const void *)module->bias;
    struct dynamic_module library;
    const ElfW(Sym) *function =
        dynamic_read_module(&library, module->bias, (const void *)(module->bias + file->e_phoff),
                            file->e_phnum)
            ? dynamic_find_function(&library, EXPANDED_TEXT_OF(JIT_TABLE_FUNCTION))
            : NULL;
    return function ? ((struct jit_table * (*)(void))(module->bias + function->st_value))() : NULL;
}

void jit_find_library(void) {
    uint32_t epoch = load_relaxed(&modules_epoch);
    /* Pairs with the release store below: a table that the last search found is visible. */
    if (load_acquire(&searched_epoch) == epoch || load_relaxed(&table)) return;
    for (struct module *module = modules_newest(); module; module = module->older) {
        struct jit_table *found = table_in(module);
        if (found) store_relaxed(&table, found);
    }
    store_release(&searched_epoch, epoch); /* pairs with the acquire load above */
}

uint32_t jit_changes(void) {
    struct jit_table *methods = load_relaxed(&table);
    /* Pairs with the addition that ends each event: the regions are as that event left them. */
    return methods ? (uint32_t)load_acquire(&methods->changes) : 0;
}

/* The pinned regions at one address: the method's own, and then those inlined into it. */
struct nest {
    uint32_t depth;
    struct jit_slot slots[MOST_NESTED_METHODS];
};

/* Pins the latest region at the address that is inlined into the method `parent_id`. If that is 0,
 * the latest that is not inlined. */
static bool pin_latest(uintptr_t address, uint32_t parent_id, struct jit_slot *latest) {
    struct jit_search search = {load_relaxed(&table), .start = address, .end = address + 1};
    latest->region = NULL;
    for (struct jit_slot slot; search.table && jit_find_next(&search, &slot);) {
        if (slot.region->parent_id == parent_id &&
            (!latest->region || slot.region->serial > latest->region->serial)) {
            if (latest->region) jit_unpin(latest);
            *latest = slot;
        } else {
            jit_unpin(&slot);
        }
    }
    return latest->region;
}

static void pin_nest(struct nest *nest, uintptr_t address) {
    uint32_t parent_id = 0;
    for (nest->depth = 0; nest->depth < MOST_NESTED_METHODS &&
                          pin_latest(address, parent_id, &nest->slots[nest->depth]);) {
        struct jit_slot *slot = &nest->slots[nest->depth++];
        store_relaxed(&slot->region->was_on_stack, true);
        if (slot->id == parent_id) break;
        parent_id = slot->id;
    }
}

static void unpin_nest(struct nest *nest) {
    while (nest->depth) jit_unpin(&nest->slots[--nest->depth]);
}

/* 0 if it is not known. Of two entries for the same code, the first counts. */
static uint32_t line_at(const struct jit_slot *slot, uintptr_t address) {
    const struct jit_line *found = NULL, *entry = slot->region->lines;
    for (uint32_t left = slot->region->line_count; left; left--, entry++)
        if (entry->end_offset > address - slot->start &&
            (!found || entry->end_offset < found->end_offset))
            found = entry;
    return found ? found->line : 0;
}

uint64_t jit_method_hash(uintptr_t address) {
    struct nest nest;
    pin_nest(&nest, address);
    uint64_t hash = 0;
    for (const struct jit_slot *slot = nest.slots; slot < nest.slots + nest.depth; slot++)
        hash = hash_word(hash_text(hash_text(hash, slot->region->name), slot->region->file),
                         line_at(slot, address));
    unpin_nest(&nest);
    return hash;
}

/* Like session_name, but for longer texts. It leaves half of the table to other names. */
static uint32_t name_within_share(struct session *session, const char *text) {
    uint64_t key = hash_text(0, text);
    uint32_t id = (uint32_t)index_find(&session->names, key);
    struct table *names = &session->segment.tables[TABLE_NAMES];
    if (!id && load_relaxed(&names->count) < names->capacity / 2 &&
        (id = segment_add_name(&session->segment, text, MAX_PATH)))
        id = (uint32_t)index_add(&session->names, &session->arena, key, id);
    return id;
}

static char *append_word(char *out, uint32_t number) {
    return stpcpy(append_number(out, number, 10, 1), " ");
}

uint32_t jit_method_name(struct session *session, uintptr_t address) {
    struct nest nest;
    pin_nest(&nest, address);
    char numbers[MOST_NESTED_METHODS * 3 * sizeof "4294967295" + 1], *end = numbers;
    bool is_complete = nest.depth;
    for (const struct jit_slot *slot = nest.slots + nest.depth; slot-- > nest.slots;) {
        const struct jit_region *region = slot->region;
        uint32_t function = name_within_share(session, region->name);
        is_complete = is_complete && function;
        end = append_word(end, function);
        end = append_word(end, *region->file ? name_within_share(session, region->file) : 0);
        end = append_word(end, line_at(slot, address));
    }
    unpin_nest(&nest);
    uint32_t name = is_complete ? name_within_share(session, numbers) : 0;
    if (!name) add_relaxed(&session->segment.header->unnamed_generated_frames, 1);
    return name;
}
