/* ITT's metadata: keys and values that a program adds to its spans. They show only in a timeline,
 * so the host gets these calls only under `run --trace`. */
#include <string.h>

#include "../counters.h"
#include "../spans/nesting.h"
#include "../spans/overlapping.h"
#include "../spans/trace.h"
#include "formatting.h"

enum { LONGEST_KEY = 128, LONGEST_VALUE = 1024, SCOPE_TASK = 4 };

struct metadata {
    char key_and_value[LONGEST_KEY + 1 + LONGEST_VALUE];
    size_t size;
};

/* Copies the key, and returns the place for the value. */
static char *start_with_key(struct metadata *metadata, const char *key) {
    metadata->size = strnlen(key, LONGEST_KEY) + 1;
    memcpy(metadata->key_and_value, key, metadata->size - 1);
    metadata->key_and_value[metadata->size - 1] = '\0';
    return metadata->key_and_value + metadata->size;
}

/* The timeline's token for the open span with this id, or for the domain's innermost task if the id
 * is null. 0 if there is no such span. */
static uint64_t token_of(struct writer *writer, const struct itt_domain *domain,
                         const struct itt_id *id) {
    const struct open_span *task =
        nesting_find(writer, STACK_TASKS, domain_number(domain), id_hash(id));
    return task ? task->token : id_hash(id) ? overlapping_token(writer, domain, id_hash(id)) : 0;
}

/* Sends metadata for the span with this id. If `id` is NULL, it belongs to no span. */
static void send(const struct itt_domain *domain, const struct itt_id *id, int type,
                 const struct metadata *metadata) {
    struct writer *writer = spans_enter();
    if (!writer) return;
    uint64_t token = id ? token_of(writer, domain, id) : 0;
    if (token || !spans_are_skipped(writer))
        trace_metadata(writer, token, type, metadata->key_and_value, metadata->size);
    writer_end(writer);
}

static void add(const struct itt_domain *domain, const struct itt_id *id,
                const struct itt_string *key, int type, const void *value, size_t size) {
    struct metadata metadata;
    memcpy(start_with_key(&metadata, key && key->text ? key->text : "metadata"), value, size);
    metadata.size += size;
    send(domain, id, type, &metadata);
}

static void add_numbers(const struct itt_domain *domain, const struct itt_id *id,
                        const struct itt_string *key, int type, size_t count, const void *numbers) {
    size_t width = width_of(type);
    if (numbers && width && count)
        add(domain, id, key, type, numbers,
            count < LONGEST_VALUE / width ? count * width : LONGEST_VALUE);
}

/* Hosts give 0 as well as -1 for an unknown length. */
static void add_text(const struct itt_domain *domain, const struct itt_id *id,
                     const struct itt_string *key, const char *text, size_t length) {
    if (text)
        add(domain, id, key, 0, text,
            strnlen(text, length && length < LONGEST_VALUE ? length : LONGEST_VALUE));
}

/* If this is a host's first ITT call, Intel's static part does the handshake and then repeats the
 * call without its variable arguments. Reading those could crash. So the format is used only if
 * this thread has begun a span since the latest handshake, which proves that the call is not such a
 * first. */
static void add_formatted(const struct itt_domain *domain, const struct itt_id *id,
                          const struct itt_string *format, va_list arguments) {
    struct writer *writer = format && format->text ? spans_enter() : NULL;
    if (!writer) return;
    bool is_wanted = writer->spans->handshakes == load_relaxed(&trace_handshakes) &&
                     token_of(writer, domain, id);
    writer_end(writer);
    if (!is_wanted) return;
    struct metadata metadata;
    char *value = start_with_key(&metadata, "metadata");
    if (!format_text(value, LONGEST_VALUE, format->text, arguments))
        return add_text(domain, id, NULL, format->text, 0);
    metadata.size += strlen(value);
    send(domain, id, 0, &metadata);
}

static const struct itt_id current_task;

void itt_metadata_add(const struct itt_domain *domain, struct itt_id id, struct itt_string *key,
                      int type, size_t count, const void *numbers) {
    add_numbers(domain, &id, key, type, count, numbers);
}

void itt_metadata_str_add(const struct itt_domain *domain, struct itt_id id, struct itt_string *key,
                          const char *text, size_t length) {
    add_text(domain, &id, key, text, length);
}

void itt_metadata_add_with_scope(const struct itt_domain *domain, int scope, struct itt_string *key,
                                 int type, size_t count, const void *numbers) {
    add_numbers(domain, scope == SCOPE_TASK ? &current_task : NULL, key, type, count, numbers);
}

void itt_metadata_str_add_with_scope(const struct itt_domain *domain, int scope,
                                     struct itt_string *key, const char *text, size_t length) {
    add_text(domain, scope == SCOPE_TASK ? &current_task : NULL, key, text, length);
}

void itt_formatted_metadata_add(const struct itt_domain *domain, struct itt_string *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    add_formatted(domain, &current_task, format, arguments);
    va_end(arguments);
}

void itt_formatted_metadata_add_overlapped(const struct itt_domain *domain, struct itt_id id,
                                           struct itt_string *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    add_formatted(domain, &id, format, arguments);
    va_end(arguments);
}
