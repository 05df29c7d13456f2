/* ITT's calls for locks and other objects of synchronisation. The time that a thread waits for one
 * is a span, whose domain is the object's type and whose name is the object's name. */
#include "../spans/nesting.h"

enum { LONGEST_SILENCE_NS = 20 * 1000 * 1000 };

struct sync_names {
    const struct itt_domain *type;
    const struct itt_string *name;
};

/* The names are kept outside the session, because a forked child still has the objects. */
static struct slots objects;
static struct arena arena = {.limit = 32 << 20};
static const struct slots_use names_by_object = {&objects, &arena, sizeof(struct sync_names)};

static uint64_t key_of(const void *object) { return slot_key(hash_word(0, (uintptr_t)object), 0); }

void itt_sync_create(const void *object, const char *type, const char *name, int attribute UNUSED) {
    itt_sync_destroy(object);
    struct sync_names names = {itt_domain_create(type),
                               itt_string_handle_create(name && *name ? name : type)};
    slots_put(names_by_object, key_of(object), &names);
}

int itt_notify_sync_name(const void *object, const char *type, int type_length, const char *name,
                         int name_length, int attribute) {
    struct itt_string *whole_type = string_of_length(type, type_length);
    struct itt_string *whole_name = string_of_length(name, name_length);
    itt_sync_create(object, whole_type ? whole_type->text : NULL,
                    whole_name ? whole_name->text : NULL, attribute);
    return 0;
}

void itt_sync_rename(const void *object, const char *name) {
    struct sync_names names;
    bool has_type = slots_peek(names_by_object, key_of(object), &names) && names.type;
    itt_sync_create(object, has_type ? names.type->name : NULL, name, 0);
}

void itt_sync_destroy(const void *object) {
    struct sync_names names;
    slots_take(names_by_object, key_of(object), ANY_TAG, &names);
}

/* Whether a call of sync_prepare continues a wait that is already open. Spin loops and OpenMP's
 * locks announce one wait several times. After a long silence, though, the earlier wait was more
 * likely given up without a call, so it is ended here. */
static bool goes_on_waiting(struct writer *writer, const void *object) {
    struct open_span *wait = nesting_find(writer, STACK_WAITS, (uintptr_t)object, 0);
    if (!wait) return false;
    uint64_t now = stopwatch_read(&writer->spans->stopwatch);
    if (wait->is_timed && now - (wait->repeated_at ?: wait->start.ticks) < LONGEST_SILENCE_NS) {
        wait->repeated_at = now;
        return true;
    }
    nesting_end(writer, STACK_WAITS, (uintptr_t)object, NOW, ENDING_UNTIMED);
    return false;
}

void itt_sync_prepare(const void *object) {
    static struct itt_string unnamed = {.text = "unnamed"};
    struct writer *writer = spans_enter();
    if (!writer) return;
    if (!goes_on_waiting(writer, object)) {
        struct sync_names names;
        if (!slots_peek(names_by_object, key_of(object), &names)) names = (struct sync_names){0};
        uint32_t span = span_named(writer, SPAN_SYNC, names.type, names.name ?: &unnamed);
        nesting_begin(writer, STACK_WAITS, (uintptr_t)object, 0, span, NOW);
    }
    writer_end(writer);
}

/* A lock may be acquired with no wait before it, so an end that finds none is no anomaly. */
static void end_wait(const void *object, enum ending ending) {
    struct writer *writer = session_if_started() ? spans_enter() : NULL;
    if (!writer) return;
    nesting_end(writer, STACK_WAITS, (uintptr_t)object, NOW, ending);
    writer_end(writer);
}

void itt_sync_acquired(const void *object) { end_wait(object, ENDING_NESTED); }
void itt_sync_cancel(const void *object) { end_wait(object, ENDING_CANCELLED); }
