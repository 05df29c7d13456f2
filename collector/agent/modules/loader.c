#include "loader.h"

#include <dlfcn.h>
#include <string.h>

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

/* The start of _rtld_global, the loader's private state. glibc may change it, so its count is only
 * a hint that a scan is due, and is used only if `first` agrees with the public _r_debug. */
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

void loader_forget_failed_lookup(void) {
    /* Any lookup that succeeds clears the error. dlerror would too, but it translates its message
     * under the locale's lock, and we may be inside a malloc that setlocale made with it held. */
    void *volatile found = dlsym(RTLD_DEFAULT, "getpid");
    (void)found;
}

static void *optional_symbol(const char *name) {
    void *symbol = dlsym(RTLD_DEFAULT, name);
    if (!symbol) loader_forget_failed_lookup();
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

bool loader_is_removing(void) {
    return ((volatile struct r_debug *)&_r_debug)->r_state == RT_DELETE;
}

/* The list can be read while the loader adds modules, but not while it removes them. */
static bool is_consistent(void) { return !loader_is_removing(); }

struct module_scratch *loader_scratch(struct module_reporter *reporter) {
    if (!reporter->scratch)
        reporter->scratch = arena_take(&reporter->session->arena, sizeof *reporter->scratch);
    return reporter->scratch;
}

/* Finds where a module's file starts in memory, which is where its ELF header is. */
static void locate_headers(struct image_place *place, const struct link_map *entry) {
    struct found_object found;
    if (entry == _r_debug.r_map) return;
    if (find_object && find_object((uintptr_t)place->map.l_ld, &found) == 0) {
        place->base = found.start;
    } else {
        /* The bias is the start, unless the library was linked for a fixed address. */
        place->base = place->map.l_addr ?: (uintptr_t)place->map.l_ld;
        place->pinned = place->pinned && is_readable((const void *)place->base);
    }
}

/* A place in the loader's list, which other threads may be changing. */
struct list_walk {
    const struct link_map *next, *previous;
    struct image_place place;
    /* Modules that are listed before the loader itself were loaded with the program, and are never
     * unloaded. */
    bool past_loader;
    int seen;
};

/* Moves to the next module. Returns false at the end of the list, where `next` is NULL, and also if
 * another thread has broken the list by unloading a module. */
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
static bool follow_list(struct module_reporter *reporter, uint32_t scan) {
    struct list_walk walk = {.next = _r_debug.r_map};
    while (walk_on(&walk)) {
        struct module *module;
        if (!elf_image_module(reporter->scratch, &walk.place, &module) || !module) continue;
        store_relaxed(&module->last_scan, scan);
        store_relaxed(&module->permanent, !walk.past_loader);
        module_mark_loaded(reporter, module, SOURCE_LOADER);
    }
    return !walk.next;
}

/* Marks the modules that this scan did not find as unloaded. One that no scan has ever found is
 * left alone: it was met on a stack, and belongs to another namespace of dlmopen. */
static void mark_missing(struct module_reporter *reporter, uint32_t scan) {
    for (struct module *module = modules_newest(); module; module = module->older) {
        uint32_t last_scan = load_relaxed(&module->last_scan);
        if (last_scan && last_scan != scan) module_mark_unloaded(reporter, module);
    }
}

void loader_scan(struct module_reporter *reporter) {
    if (!is_consistent() || !loader_scratch(reporter) ||
        atomic_exchange(&reporter->session->scanning, true))
        return;
    unsigned count = *loader_count;
    uint32_t scan = add_relaxed(&scans, 1) + 1;
    store_relaxed(&loader_count_scanned, count);
    bool whole = follow_list(reporter, scan);
    if (!is_consistent() || count != *loader_count)
        store_relaxed(&loader_count_scanned, SCAN_DUE);
    else if (whole)
        mark_missing(reporter, scan);
    /* Pairs with the exchange at the start of the next scan, which then sees this one's marks. */
    store_release(&reporter->session->scanning, false);
}

void loader_request_scan(void) { store_relaxed(&loader_count_scanned, SCAN_DUE); }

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

/* Two counters in one word: finished dlclose calls in the high half, and running ones in the low
 * half. Adding UINT32_MAX moves one call from the low half to the high. */
static _Atomic uint64_t closings = 1;

void loader_note_closing(bool begins) { atomic_fetch_add(&closings, begins ? 1 : UINT32_MAX); }

bool loader_still_holds(struct module *module, uintptr_t address) {
    if (!load_relaxed(&module->loaded)) return false;
    if (load_relaxed(&module->permanent)) return true;
    /* A relaxed load is enough. A thread can run new code in an unloaded module's place only after
     * it has synchronised with that dlclose, and so has seen it counted. */
    uint64_t now = load_relaxed(&closings);
    if ((uint32_t)now) return is_still_mapped(module, address);
    /* libc unloads some modules itself, without dlclose. A scan finds those and changes the
     * epoch. */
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

/* Finds a module by walking the list, for glibc before 2.35, which has no _dl_find_object. The
 * wanted module stays listed while others come and go, so a broken walk is simply repeated. */
static struct module *search_list(struct module_reporter *reporter, uintptr_t address) {
    struct module *module = module_loaded_at(SOURCE_LOADER, address);
    if (module && loader_still_holds(module, address)) return module;
    for (int search = 0; search < MOST_SEARCHES; search++) {
        struct list_walk walk = {.next = _r_debug.r_map};
        while (walk_on(&walk))
            if (walk.place.map.l_addr <= address &&
                elf_image_module(reporter->scratch, &walk.place, &module) && module &&
                module_holds(module, address, 1))
                return module;
        if (!walk.next) break;
    }
    return NULL;
}

static struct module *ask_loader(struct module_reporter *reporter, uintptr_t address) {
    struct found_object found;
    if (find_object(address, &found) != 0) return NULL;
    struct image_place place = {.map = *found.map, .pinned = true};
    locate_headers(&place, found.map);
    struct module *module;
    return elf_image_module(reporter->scratch, &place, &module) ? module : NULL;
}

struct module *loader_module_at(struct module_reporter *reporter, uintptr_t address) {
    if (!loader_scratch(reporter)) return NULL;
    struct module *module = (find_object ? ask_loader : search_list)(reporter, address);
    if (module && !load_relaxed(&module->loaded)) {
        /* It may have taken the place of another, which leaves the loader's count as it was. */
        module_mark_loaded(reporter, module, SOURCE_LOADER);
        store_relaxed(&loader_count_scanned, SCAN_DUE);
    }
    return module;
}
