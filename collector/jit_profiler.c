/* The library that INTEL_JIT_PROFILER64 names. A program that uses Intel's JIT API loads it, and
 * tells it of each method that it compiles. It only keeps those in a table, in which the agent
 * looks up the addresses that it meets on stacks (agent/generated/jit_methods.h).
 *
 * It is apart from the agent for two reasons. The API makes it export the names `Initialize` and
 * `NotifyEvent`, and in a preloaded library those would replace a program's own functions. And it
 * collects methods before there is any agent, so that `attach` can name them later. */
#include <dlfcn.h>
#include <string.h>

#include "agent/arena.h"
#include "agent/generated/jit_methods.h"
#include "agent/settings.h"

/* The API's numbers and structures, as far as they are read. A test checks them against Intel's
 * header by using them. */
enum jit_event {
    JIT_SHUTDOWN = 2,
    JIT_LOAD = 13,
    JIT_UNLOAD,
    JIT_UPDATE,
    JIT_LOAD_INLINED,
    JIT_UPDATE_BYTES,
    JIT_LOAD_V2 = 21,
    JIT_LOAD_V3,
};
enum { JIT_PROFILING = 1 };

/* The start of every event about a method. */
struct reported_method {
    uint32_t id;
    uint32_t parent_id; /* only in JIT_LOAD_INLINED; in the others this is padding */
    const char *name;
    uintptr_t start;
    uint32_t size, line_count;
    const struct jit_line *lines;
    union {
        struct {
            uint32_t class_id;
            const char *class_name, *file;
        } first; /* in JIT_LOAD and JIT_UPDATE */
        struct {
            const char *class_name, *file;
        } later;
    };
};

enum { MEMORY_BYTES = 32 << 20, LONGEST_TEXT = 1024, SMALLEST_BUFFER = 64, MOST_LINES = 1 << 16 };

static struct jit_table table;
static struct arena arena = {.limit = MEMORY_BYTES};
static _Atomic uint64_t serials;
static _Atomic uint32_t next_victim;

typedef long system_call_function(long number, ...);

/* `Initialize` replaces this with libc's own function. An agent's hook would charge the memory of
 * this library to the program. */
static _Atomic(system_call_function *) call_kernel = syscall;

/* These three are what arena.c needs of an agent. */
struct settings settings = {.page_size = 64 << 10};

void *map_private(size_t size) {
    return mapping_or_null(load_relaxed(&call_kernel)(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE,
                                                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

void unmap_private(void *start, size_t size) {
    load_relaxed (&call_kernel)(SYS_munmap, start, size);
}

/* Ends a region's life. Its slot is free once nobody has it pinned. */
static void retire(struct jit_group *group, struct jit_region *region) {
    if (atomic_fetch_and(&region->state, ~(uint32_t)SLOT_LIVE) & SLOT_LIVE)
        atomic_fetch_sub(&group->live_count, 1);
}

/* Retires a region together with the inlined and updated ones that lie in it. */
static void retire_with_parts(const struct jit_slot *whole) {
    struct jit_search search = {&table, .start = whole->start, .end = whole->end};
    for (struct jit_slot part; jit_find_next(&search, &part); jit_unpin(&part))
        if (part.region->kind != REGION_OF_METHOD && part.start >= whole->start &&
            part.end <= whole->end && whole->region->kind == REGION_OF_METHOD)
            retire(part.group, part.region);
    retire(whole->group, whole->region);
}

static struct jit_group *group_at(uint32_t number) {
    /* Pairs with the exchange below. */
    struct jit_group *group = load_acquire(&table.groups[number]), *fresh;
    if (group || !(fresh = arena_take(&arena, sizeof *fresh))) return group;
    return atomic_compare_exchange_strong(&table.groups[number], &group, fresh) ? fresh : group;
}

/* Pairs with jit_unpin. */
static bool take_if_free(struct jit_region *region) {
    uint32_t free = 0;
    return !load_relaxed(&region->state) &&
           atomic_compare_exchange_strong(&region->state, &free, SLOT_BEING_WRITTEN);
}

/* Takes the first free slot, which keeps the live ones together. If there is none, the slots give
 * up their regions in turn, but one that was on a stack since its last turn is passed over. */
static struct jit_region *take_slot(struct jit_group **group) {
    uint32_t groups = 0;
    for (; groups < JIT_GROUPS && (*group = group_at(groups)); groups++) {
        if (load_relaxed(&(*group)->live_count) >= JIT_GROUP_SLOTS) continue;
        for (uint32_t index = 0; index < JIT_GROUP_SLOTS; index++)
            if (take_if_free(&(*group)->regions[index])) return &(*group)->regions[index];
    }
    for (uint32_t slots = groups * JIT_GROUP_SLOTS, tries = 0; tries < 2 * slots; tries++) {
        uint32_t number = add_relaxed(&next_victim, 1) % slots;
        *group = group_at(number / JIT_GROUP_SLOTS);
        struct jit_region *region = &(*group)->regions[number % JIT_GROUP_SLOTS];
        if (atomic_exchange(&region->was_on_stack, false)) continue;
        retire(*group, region);
        if (take_if_free(region)) return region;
    }
    return NULL;
}

/* A slot keeps its buffer, and gets one that is a power of two larger when it needs to. */
static bool make_room(struct jit_region *region, size_t bytes) {
    if (bytes <= region->capacity) return true;
    size_t capacity = SMALLEST_BUFFER;
    while (capacity < bytes) capacity *= 2;
    void *buffer = arena_take(&arena, capacity);
    if (!buffer) return false;
    region->lines = buffer;
    region->capacity = (uint32_t)capacity;
    return true;
}

static const char *append_text(char **end, const char *text, size_t length) {
    char *copy = memcpy(*end, text, length);
    copy[length] = '\0';
    *end += length + 1;
    return copy;
}

/* Lines may use only half of the memory, since names matter more. */
static bool describe(struct jit_region *region, const struct reported_method *method,
                     const char *name, const char *file) {
    size_t name_length = strnlen(name, LONGEST_TEXT), file_length = strnlen(file, LONGEST_TEXT);
    size_t text_bytes = name_length + file_length + 2;
    uint32_t lines = method->lines && method->line_count <= MOST_LINES ? method->line_count : 0;
    size_t line_bytes = lines * sizeof *method->lines;
    if (text_bytes + line_bytes > region->capacity &&
        load_relaxed(&arena.mapped) > MEMORY_BYTES / 2)
        line_bytes = lines = 0;
    if (!make_room(region, text_bytes + line_bytes)) return false;
    if (lines) memcpy(region->lines, method->lines, line_bytes);
    char *end = (char *)(region->lines + lines);
    region->line_count = lines;
    region->name = append_text(&end, name, name_length);
    region->file = append_text(&end, file, file_length);
    return true;
}

static void widen(struct jit_bounds *bounds, uint64_t lowest, uint64_t highest) {
    raise_to(&bounds->inverted_lowest, ~lowest);
    raise_to(&bounds->highest, highest);
}

static bool add_region(const struct reported_method *method, enum region_kind kind,
                       const char *name, const char *file) {
    struct jit_group *group;
    struct jit_region *region = take_slot(&group);
    if (!region) return false;
    if (!describe(region, method, name, file)) {
        store_release(&region->state, 0); /* pairs with take_if_free */
        return false;
    }
    size_t index = (size_t)(region - group->regions);
    region->kind = kind;
    region->parent_id = kind == REGION_INLINED ? method->parent_id : 0;
    region->serial = add_relaxed(&serials, 1);
    store_relaxed(&region->was_on_stack, false);
    store_relaxed(&group->ranges[index].start, method->start);
    store_relaxed(&group->ranges[index].end, method->start + method->size);
    store_relaxed(&group->ids[index], method->id);
    widen(&group->address_bounds, method->start, method->start + method->size - 1);
    widen(&group->id_bounds, method->id, method->id);
    add_relaxed(&group->live_count, 1);
    store_release(&region->state, SLOT_LIVE); /* pairs with jit_pin */
    return true;
}

/* New code ends every method that it overlaps. An update ends only the updates that it covers. */
static void make_way_for(const struct reported_method *method, enum region_kind kind) {
    struct jit_search search = {&table, .start = method->start,
                                .end = method->start + method->size};
    for (struct jit_slot old; jit_find_next(&search, &old); jit_unpin(&old))
        if (old.region->kind == kind &&
            (kind == REGION_OF_METHOD || (old.start >= search.start && old.end <= search.end)))
            retire_with_parts(&old);
}

/* A method's further regions and its updates may leave out the texts that its first one had. */
static bool load(const struct reported_method *method, enum region_kind kind, const char *file) {
    if (!method->id || !method->start || method->start + method->size <= method->start ||
        (kind == REGION_INLINED && !method->parent_id))
        return false;
    const char *name = method->name;
    struct jit_search search = {&table, .id = method->id};
    struct jit_slot earlier;
    bool has_earlier = (!name || !file) && jit_find_next(&search, &earlier);
    /* Each library that uses the API counts ids from 1, so the id alone may be another's. */
    if (has_earlier && (!name || strncmp(name, earlier.region->name, LONGEST_TEXT) == 0)) {
        name = earlier.region->name;
        file = file ?: earlier.region->file;
    }
    if (kind != REGION_INLINED) make_way_for(method, kind);
    bool is_added = name && add_region(method, kind, name, file ?: "");
    if (has_earlier) jit_unpin(&earlier);
    return is_added;
}

static bool unload(uint32_t id) {
    struct jit_search search = {&table, .id = id};
    for (struct jit_slot slot; id && jit_find_next(&search, &slot); jit_unpin(&slot))
        retire_with_parts(&slot);
    return id;
}

static bool take_in(enum jit_event event, const struct reported_method *method) {
    if (event == JIT_SHUTDOWN) return true;
    if (!method) return false;
    switch (event) {
    case JIT_LOAD: return load(method, REGION_OF_METHOD, method->first.file);
    case JIT_LOAD_V2:
    case JIT_LOAD_V3: return load(method, REGION_OF_METHOD, method->later.file);
    case JIT_LOAD_INLINED: return load(method, REGION_INLINED, method->later.file);
    case JIT_UPDATE: return load(method, REGION_UPDATED, method->first.file);
    case JIT_UPDATE_BYTES: return true; /* it changes no name and no line */
    case JIT_UNLOAD: return unload(method->id);
    default: return false;
    }
}

EXPORT unsigned Initialize(void) {
    store_relaxed(&call_kernel, (system_call_function *)dlsym(RTLD_NEXT, "syscall"));
    return JIT_PROFILING;
}

/* Returns 1 on success. */
EXPORT unsigned NotifyEvent(unsigned event, void *data) {
    int saved = errno;
    bool is_taken = take_in(event, data);
    atomic_fetch_add(&table.changes, 1); /* pairs with the acquire load in jit_changes */
    errno = saved;
    return is_taken;
}

EXPORT struct jit_table *JIT_TABLE_FUNCTION(void) { return &table; }
