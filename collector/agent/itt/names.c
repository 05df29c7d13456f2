/* Domains and string handles. Equal names give the same handle, whichever host asks. */
#include "names.h"

#include <string.h>

#include "../handles.h"
#include "../settings.h"

static struct itt_domain other_domain = {.enabled = 1, .name = "other", .number = 1};
static struct itt_string other_string = {.text = "other", .number = 1};
static _Atomic uint32_t next_number = 2;

struct itt_domain *itt_domain_create(const char *name) {
    if (!name) return NULL;
    uint64_t key = hash_text(HANDLE_DOMAIN, name);
    struct itt_domain *domain = handle_find(key);
    if (domain) return domain;
    if (!(name = handle_text(name))) return &other_domain;
    struct itt_domain draft = {.enabled = 1, .name = name, .number = add_relaxed(&next_number, 1)};
    return handle_add(key, &draft, sizeof draft) ?: &other_domain;
}

struct itt_string *itt_string_handle_create(const char *text) {
    if (!text) return NULL;
    uint64_t key = hash_text(HANDLE_STRING, text);
    struct itt_string *string = handle_find(key);
    if (string) return string;
    if (!(text = handle_text(text))) return &other_string;
    struct itt_string draft = {.text = text, .number = add_relaxed(&next_number, 1)};
    return handle_add(key, &draft, sizeof draft) ?: &other_string;
}

uint32_t number_hosts_domain(const struct itt_domain *domain) {
    uint32_t number = load_relaxed(&itt_domain_create(domain->name ?: "")->number);
    store_relaxed(&((struct itt_domain *)domain)->number, number);
    return number;
}

uint32_t number_hosts_string(const struct itt_string *string) {
    uint32_t number = load_relaxed(&itt_string_handle_create(string->text ?: "")->number);
    store_relaxed(&((struct itt_string *)string)->number, number);
    return number;
}

struct itt_string *string_of_length(const char *text, int length) {
    char whole[MAX_NAME + 2] = "";
    if (!text || length < 0) return itt_string_handle_create(text);
    memcpy(whole, text, strnlen(text, length < MAX_NAME + 1 ? (size_t)length : MAX_NAME + 1));
    return itt_string_handle_create(whole);
}
