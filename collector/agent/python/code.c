#include "code.h"

#include <string.h>

#include "../clock.h"

struct code_caches *code_caches;

static _Atomic(python_destructor) own_destructor;

static void pair_store(struct checked_pair *pair, uint64_t key, uint64_t value) {
    store_release(&pair->value, value); /* pairs with the load in pair_find */
    store_relaxed(&pair->check, key ^ value);
}

bool code_prepare(void) {
    /* Pairs with the exchange below, in another thread. */
    struct code_caches *present = __atomic_load_n(&code_caches, __ATOMIC_ACQUIRE), *fresh;
    if (present || !(fresh = map_private(sizeof *fresh))) return present;
    if (!__atomic_compare_exchange_n(&code_caches, &present, fresh, false, __ATOMIC_SEQ_CST,
                                     __ATOMIC_SEQ_CST))
        unmap_private(fresh, sizeof *fresh);
    return true;
}

/* No thread can be adding this code object to the cache, since none is running it. */
void code_destroy(char *code) {
    struct checked_pair *ways = code_slots(code_caches, code);
    uint64_t identity;
    for (int way = 0; way < CODE_CACHE_WAYS; way++)
        if (pair_find(&ways[way], (uintptr_t)code, &identity)) pair_store(&ways[way], 0, 0);
    python_destructor destroy = load_relaxed(&own_destructor);
    destroy(code);
}

void code_start_watching(const struct interpreter *interpreter) {
    python_destructor found = load_relaxed(destructor_of(interpreter->code_type));
    /* Any other destructor is another tool's wrapper, and may call ours. */
    if (!module_holds(interpreter->module, (uintptr_t)found, 1)) return;
    /* The cache is still empty the first time. */
    for (size_t i = 0; load_relaxed(&own_destructor) && i < LENGTH(code_caches->codes); i++)
        for (int way = 0; way < CODE_CACHE_WAYS; way++)
            if (load_relaxed(&code_caches->codes[i][way].value))
                pair_store(&code_caches->codes[i][way], 0, 0);
    store_relaxed(&own_destructor, found);
    atomic_compare_exchange_strong(destructor_of(interpreter->code_type), &found, code_destroy);
}

void code_stop_watching(const struct interpreter *interpreter) {
    python_destructor ours = code_destroy;
    atomic_compare_exchange_strong(destructor_of(interpreter->code_type), &ours,
                                   load_relaxed(&own_destructor));
}

/* The characters of a Python string, each of 1, 2 or 4 bytes. */
struct characters {
    const char *first;
    size_t count, width;
};

static struct characters characters_of(const struct python_build *build, const char *string) {
    enum { WIDTH_SHIFT = 2, WIDTH_MASK = 7, IS_COMPACT = 1 << 5, IS_ASCII = 1 << 6 };
    uint8_t state = FIELD(uint8_t, string, TEXT_STATE);
    struct characters found = {.count = FIELD(size_t, string, OBJECT_LENGTH),
                               .width = state >> WIDTH_SHIFT & WIDTH_MASK};
    /* An instance of a subclass of str is not compact: it points to its characters. */
    found.first = state & IS_COMPACT
                      ? string + (state & IS_ASCII ? build->text.ascii : build->text.other)
                      : FIELD(const char *, string, build->text.other);
    return found.first ? found : (struct characters){"", 0, 1};
}

static uint64_t hash_string(uint64_t hash, const struct python_build *build, const char *string) {
    struct characters text = characters_of(build, string);
    return hash_bytes(hash, text.first, text.count * text.width);
}

static bool is_importlibs(struct characters file) {
    static const char start[] = "<frozen importlib._bootstrap";
    return file.count >= strlen(start) && memcmp(file.first, start, strlen(start)) == 0;
}

static uint64_t identity_from_content(const struct python_build *build, const char *code) {
    const char *file = FIELD(const char *, code, build->code.file);
    const char *lines = FIELD(const char *, code, build->code.line_table);
    uint64_t hash = hash_word(0, FIELD(uint32_t, code, build->code.first_line));
    hash = hash_string(hash, build, FIELD(const char *, code, build->code.name));
    hash = hash_string(hash, build, file);
    hash = hash_bytes(hash, lines + BYTES_CONTENT, FIELD(size_t, lines, OBJECT_LENGTH));
    return (hash & ~IDENTITY_OF_IMPORTLIB) | IDENTITY_IS_VALID |
           (is_importlibs(characters_of(build, file)) ? IDENTITY_OF_IMPORTLIB : 0);
}

uint64_t code_identity_slowly(const struct interpreter *interpreter, const char *code) {
    struct checked_pair *ways = code_slots(code_caches, code);
    uint64_t identity;
    if (pair_find(&ways[1], (uintptr_t)code, &identity)) return identity;
    if (!code || FIELD(const char *, code, OBJECT_TYPE) != interpreter->code_type) return 0;
    identity = identity_from_content(interpreter->build, code);
    /* An entry is never moved to the other way, since its code object may be dying meanwhile. When
     * both ways are taken, the clock picks one, so that two busy functions soon get one each. */
    bool is_full = load_relaxed(&ways[0].value) && load_relaxed(&ways[1].value);
    unsigned way = is_full ? hash_word(0, clock_stamp()) & 1 : load_relaxed(&ways[0].value) != 0;
    if (load_relaxed(destructor_of(interpreter->code_type)) == code_destroy)
        pair_store(&ways[way], (uintptr_t)code, identity);
    return identity;
}

static char *append_utf8(char *out, uint32_t character) {
    enum { ESCAPED_BYTES = 0xdc80 };
    /* Python reads a byte of a file's name that is not UTF-8 as one of these surrogates. */
    if (character < 0x80 || character - ESCAPED_BYTES < 0x80) {
        *out = character ? (char)character : '?';
        return out + 1;
    }
    int more = character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;
    *out++ = (char)(0xff80 >> more | character >> 6 * more);
    while (more--) *out++ = (char)(0x80 | (character >> 6 * more & 0x3f));
    return out;
}

/* Adds a Python string to the segment's names, unless it is there. */
static uint32_t name_of(struct session *session, const struct python_build *build,
                        const char *string, size_t limit, char *buffer) {
    struct characters text = characters_of(build, string);
    char *out = buffer;
    for (size_t i = 0; i < text.count && out <= buffer + MAX_PATH; i++)
        out = append_utf8(out, text.width == 1   ? FIELD(uint8_t, text.first, i)
                               : text.width == 2 ? FIELD(uint16_t, text.first, 2 * i)
                                                 : FIELD(uint32_t, text.first, 4 * i));
    *out = '\0';
    return session_name_up_to(session, buffer, limit);
}

static uint32_t add_location(struct session *session, uint64_t key, struct location_record fields) {
    struct location_record *record;
    uint32_t id =
        fields.function ? table_append(&session->segment, TABLE_LOCATIONS, 1, (void **)&record) : 0;
    if (!id) return 0;
    *record = fields;
    return (uint32_t)index_add(&session->python_lines, &session->arena, key, id);
}

/* A program that makes ever new code must leave room for the native frames and the modules. */
static bool has_room(struct session *session, enum table_id id) {
    struct table *table = &session->segment.tables[id];
    return load_relaxed(&table->count) < table->capacity - table->capacity / 4;
}

/* The one location that stands for all the lines for which there was no room. */
static uint32_t other_location(struct session *session) {
    add_relaxed(&session->segment.header->unnamed_python_lines, 1);
    return (uint32_t)index_find(&session->python_lines, 0)
               ?: add_location(
                      session, 0,
                      (struct location_record){.function = session_name(session, "other")});
}

static uint32_t location_of_line(const struct python_build *build, struct session *session,
                                 const struct code_place *place, struct code_scratch *scratch) {
    const char *code = place->code;
    uint32_t line =
        line_of_instruction(build, code, place->identity, place->instruction, &scratch->lines);
    uint64_t key = hash_word(hash_word(0, place->identity), line);
    uint32_t id = (uint32_t)index_find(&session->python_lines, key);
    if (id) return id;
    if (!has_room(session, TABLE_LOCATIONS) || !has_room(session, TABLE_NAMES))
        return other_location(session);
    const char *name = FIELD(const char *, code, build->code.name);
    const char *file = FIELD(const char *, code, build->code.file);
    struct location_record fields = {.line = line};
    fields.function = name_of(session, build, name, MAX_NAME, scratch->text);
    fields.file = name_of(session, build, file, MAX_PATH, scratch->text);
    return add_location(session, key, fields);
}

uint32_t code_location_slowly(const struct interpreter *interpreter, struct session *session,
                              const struct code_place *place, struct code_scratch *scratch) {
    uint32_t id = location_of_line(interpreter->build, session, place, scratch);
    uint64_t key = place_key(session, place);
    if (id) pair_store(place_slot(key), key, id);
    return id;
}
