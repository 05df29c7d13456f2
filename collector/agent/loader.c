#include "loader.h"

#include <dlfcn.h>
#include <string.h>

#include "elf_image.h"
#include "writer.h"

enum { SCAN_DUE = ~0u, MOST_OBJECTS = 1 << 16 };

/* What _dl_find_object fills in on 64-bit targets. Headers before glibc 2.35 do not declare it. */
struct found_object {
    uint64_t flags;
    uintptr_t start, end;
    struct link_map *map;
    uintptr_t unwind_header;
    uint64_t reserved[7];
};

/* How the loader's private state begins. It is only ever read, as a hint that a scan is due, and
 * only if its first word is what the public _r_debug says. */
struct loader_state {
    struct link_map *first;
    unsigned count;
};

static const unsigned no_count;
const volatile unsigned *loader_count = &no_count;
_Atomic unsigned loader_count_scanned = SCAN_DUE;

static int (*find_object)(uintptr_t address, struct found_object *found);
static const volatile char *single_threaded;
static _Atomic uint32_t scans;

static void *optional_symbol(const char *name) {
    void *symbol = dlsym(RTLD_DEFAULT, name);
    /* The target must not find our error. The second call frees the first one's message. */
    if (!symbol && dlerror()) dlerror();
    return symbol;
}

void loader_prepare(void) {
    find_object = optional_symbol("_dl_find_object");
    single_threaded = optional_symbol("__libc_single_threaded");
    const struct loader_state *state = optional_symbol("_rtld_global");
    if (state && state->first == _r_debug.r_map) loader_count = &state->count;
}

static bool is_alone(void) { return single_threaded && *single_threaded; }

/* While objects are being added, those in the list are whole. While they are removed, not. */
static bool is_consistent(void) {
    return ((volatile struct r_debug *)&_r_debug)->r_state != RT_DELETE;
}

static struct module_scratch *scratch_of(struct writer *writer) {
    if (!writer->scratch)
        writer->scratch = arena_take(&writer->session->arena, sizeof *writer->scratch);
    return writer->scratch;
}

static void locate_headers(struct image_place *place, const struct link_map *entry) {
    struct found_object found;
    if (entry == _r_debug.r_map) return;
    if (find_object && find_object((uintptr_t)place->map.l_ld, &found) == 0) {
        place->base = found.start;
    } else {
        /* Right unless the library was linked to a fixed address. */
        place->base = place->map.l_addr ?: (uintptr_t)place->map.l_ld;
        place->pinned = place->pinned && is_readable((const void *)place->base);
    }
}

/* Marks every listed module as loaded. False if the list could not be followed to its end. */
static bool follow_list(struct writer *writer, uint32_t scan) {
    /* What stands before the loader itself came with the program, and cannot be unloaded. */
    bool permanent = true;
    const struct link_map *entry = _r_debug.r_map, *previous = NULL;
    for (int seen = 0; entry && seen < MOST_OBJECTS; seen++) {
        struct image_place place = {.pinned = permanent || is_alone()};
        if (!peek(&place.map, (uintptr_t)entry, sizeof place.map, place.pinned) ||
            place.map.l_prev != previous)
            return false;
        locate_headers(&place, entry);
        struct module *module;
        if (elf_image_module(writer->scratch, &place, &module) && module) {
            store_relaxed(&module->last_scan, scan);
            store_relaxed(&module->permanent, permanent);
            module_mark_loaded(writer, module, SOURCE_LOADER);
        }
        if (place.map.l_addr == _r_debug.r_ldbase) permanent = false;
        previous = entry;
        entry = place.map.l_next;
    }
    return !entry;
}

/* A module that no scan ever listed is in another link namespace: it was found on a stack. */
static void mark_missing(struct writer *writer, uint32_t scan) {
    for (struct module *module = modules_newest(); module; module = module->older) {
        uint32_t last_scan = load_relaxed(&module->last_scan);
        if (last_scan && last_scan != scan) module_mark_unloaded(writer, module);
    }
}

void loader_scan(struct writer *writer) {
    if (!is_consistent() || !scratch_of(writer) ||
        atomic_exchange(&writer->session->scanning, true))
        return;
    unsigned count = *loader_count;
    uint32_t scan = add_relaxed(&scans, 1) + 1;
    store_relaxed(&loader_count_scanned, count);
    bool whole = follow_list(writer, scan);
    if (!is_consistent() || count != *loader_count)
        store_relaxed(&loader_count_scanned, SCAN_DUE);
    else if (whole)
        mark_missing(writer, scan);
    /* Pairs with the exchange above: the next scan sees this one's marks. */
    store_release(&writer->session->scanning, false);
}

void loader_rescan(bool start_session) {
    store_relaxed(&loader_count_scanned, SCAN_DUE);
    struct writer *writer = writer_begin(start_session);
    if (!writer) return;
    loader_scan(writer);
    writer_end(writer);
}

static bool has_same_build_id(const struct module *module, bool pinned) {
    uint8_t build_id[MAX_BUILD_ID];
    return !module->build_id_size ||
           (peek(build_id, module->build_id_address, module->build_id_size, pinned) &&
            memcmp(build_id, module->build_id, module->build_id_size) == 0);
}

bool loader_still_holds(const struct module *module, uintptr_t address) {
    if (!load_relaxed(&module->loaded)) return false;
    if (load_relaxed(&module->permanent)) return true;
    if (!find_object) return has_same_build_id(module, false);
    struct found_object found;
    return find_object(address, &found) == 0 && found.unwind_header == module->unwind.header &&
           found.map->l_addr == module->bias && strcmp(found.map->l_name, module->name) == 0 &&
           has_same_build_id(module, module->build_id_address + MAX_BUILD_ID - found.start <=
                                         settings.page_size);
}

bool loader_disowns(uintptr_t address) {
    struct found_object found;
    return !find_object || find_object(address, &found) != 0;
}

static struct module *listed_module_at(uintptr_t address) {
    struct module *module = module_loaded_at(SOURCE_LOADER, address);
    return module && loader_still_holds(module, address) ? module : NULL;
}

struct module *loader_module_at(struct writer *writer, uintptr_t address) {
    struct module *module = NULL;
    if (!find_object) {
        if (!(module = listed_module_at(address))) loader_scan(writer);
        return module ?: listed_module_at(address);
    }
    struct found_object found;
    if (find_object(address, &found) != 0 || !scratch_of(writer)) return NULL;
    struct image_place place = {.map = *found.map, .pinned = true};
    locate_headers(&place, found.map);
    if (!elf_image_module(writer->scratch, &place, &module) || !module) return NULL;
    if (!load_relaxed(&module->loaded)) {
        /* It may have taken the place of another, which leaves the loader's count as it was. */
        module_mark_loaded(writer, module, SOURCE_LOADER);
        store_relaxed(&loader_count_scanned, SCAN_DUE);
    }
    return module;
}
