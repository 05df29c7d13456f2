#include "loader.h"

#include <dlfcn.h>
#include <string.h>

#include "../writer.h"
#include "elf_image.h"

enum { SCAN_DUE = ~0u, MOST_OBJECTS = 1 << 16, MOST_SEARCHES = 8 };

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
    if (!settings.portable) {
        find_object = optional_symbol("_dl_find_object");
        single_threaded = optional_symbol("__libc_single_threaded");
    }
    const struct loader_state *state = optional_symbol("_rtld_global");
    if (state && state->first == _r_debug.r_map) loader_count = &state->count;
}

static bool is_alone(void) { return single_threaded && *single_threaded; }

/* While objects are being added, those in the list are whole. While they are removed, not. */
static bool is_consistent(void) {
    return ((volatile struct r_debug *)&_r_debug)->r_state != RT_DELETE;
}

struct module_scratch *loader_scratch(struct writer *writer) {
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

/* A place in the loader's list, which other threads may be changing. */
struct list_walk {
    const struct link_map *next, *previous;
    struct image_place place;
    /* What stands before the loader itself came with the program, and cannot be unloaded. */
    bool past_loader;
    int seen;
};

/* False at the end of the list, where `next` is NULL, or if it cannot be followed. */
static bool walk_on(struct list_walk *walk) {
    const struct link_map *entry = walk->next;
    struct image_place *place = &walk->place;
    if (walk->previous && place->map.l_addr == _r_debug.r_ldbase) walk->past_loader = true;
    *place = (struct image_place){.pinned = !walk->past_loader || is_alone()};
    if (!entry || ++walk->seen > MOST_OBJECTS ||
        !peek(&place->map, (uintptr_t)entry, sizeof place->map, place->pinned) ||
        place->map.l_prev != walk->previous)
        return false;
    locate_headers(place, entry);
    walk->previous = entry;
    walk->next = place->map.l_next;
    return true;
}

/* Marks every listed module as loaded. False if the list could not be followed to its end. */
static bool follow_list(struct writer *writer, uint32_t scan) {
    struct list_walk walk = {.next = _r_debug.r_map};
    while (walk_on(&walk)) {
        struct module *module;
        if (!elf_image_module(writer->scratch, &walk.place, &module) || !module) continue;
        store_relaxed(&module->last_scan, scan);
        store_relaxed(&module->permanent, !walk.past_loader);
        module_mark_loaded(writer, module, SOURCE_LOADER);
    }
    return !walk.next;
}

/* A module that no scan ever listed is in another link namespace: it was found on a stack. */
static void mark_missing(struct writer *writer, uint32_t scan) {
    for (struct module *module = modules_newest(); module; module = module->older) {
        uint32_t last_scan = load_relaxed(&module->last_scan);
        if (last_scan && last_scan != scan) module_mark_unloaded(writer, module);
    }
}

void loader_scan(struct writer *writer) {
    if (!is_consistent() || !loader_scratch(writer) ||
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

static bool is_still_mapped(const struct module *module, uintptr_t address) {
    if (!find_object) return has_same_build_id(module, false);
    struct found_object found;
    return find_object(address, &found) == 0 && found.unwind_header == module->unwind.header &&
           found.map->l_addr == module->bias && strcmp(found.map->l_name, module->name) == 0 &&
           has_same_build_id(module, module->build_id_address + MAX_BUILD_ID - found.start <=
                                         settings.page_size);
}

/* Above the closings that are under way, those that have ended. */
static _Atomic uint64_t closings = 1;

void loader_note_closing(bool begins) { atomic_fetch_add(&closings, begins ? 1 : UINT32_MAX); }

bool loader_still_holds(struct module *module, uintptr_t address) {
    if (!load_relaxed(&module->loaded)) return false;
    if (load_relaxed(&module->permanent)) return true;
    /* Relaxed: a thread runs code in a closed module's place only after it has seen the closing
     * begin. */
    uint64_t now = load_relaxed(&closings);
    if ((uint32_t)now) return is_still_mapped(module, address);
    /* libc closes its own modules without dlclose, which a scan then finds. */
    now |= load_relaxed(&modules_epoch);
    if (load_relaxed(&module->checked_at) == now && !loader_has_changed()) return true;
    if (!is_still_mapped(module, address)) return false;
    store_relaxed(&module->checked_at, now);
    return true;
}

bool loader_disowns(uintptr_t address) {
    struct found_object found;
    return !find_object || find_object(address, &found) != 0;
}

/* Before glibc 2.35. Our module stays in the list while others come and go around it, so a walk
 * that they break is simply repeated. */
static struct module *search_list(struct writer *writer, uintptr_t address) {
    struct module *module = module_loaded_at(SOURCE_LOADER, address);
    if (module && loader_still_holds(module, address)) return module;
    for (int search = 0; search < MOST_SEARCHES; search++) {
        struct list_walk walk = {.next = _r_debug.r_map};
        while (walk_on(&walk))
            if (walk.place.map.l_addr <= address &&
                elf_image_module(writer->scratch, &walk.place, &module) && module &&
                module_holds(module, address, 1))
                return module;
        if (!walk.next) break;
    }
    return NULL;
}

static struct module *ask_loader(struct writer *writer, uintptr_t address) {
    struct found_object found;
    if (find_object(address, &found) != 0) return NULL;
    struct image_place place = {.map = *found.map, .pinned = true};
    locate_headers(&place, found.map);
    struct module *module;
    return elf_image_module(writer->scratch, &place, &module) ? module : NULL;
}

struct module *loader_module_at(struct writer *writer, uintptr_t address) {
    if (!loader_scratch(writer)) return NULL;
    struct module *module = (find_object ? ask_loader : search_list)(writer, address);
    if (module && !load_relaxed(&module->loaded)) {
        /* It may have taken the place of another, which leaves the loader's count as it was. */
        module_mark_loaded(writer, module, SOURCE_LOADER);
        store_relaxed(&loader_count_scanned, SCAN_DUE);
    }
    return module;
}
