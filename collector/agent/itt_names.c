/* Domains and string handles. Equal names give the same handle, whichever host asks. */
#include "handles.h"
#include "itt_calls.h"

static struct itt_domain other_domain = {.enabled = 1, .name = "other"};
static struct itt_string other_string = {.text = "other"};

struct itt_domain *itt_domain_create(const char *name) {
    if (!name) return NULL;
    uint64_t key = hash_text(HANDLE_DOMAIN, name);
    struct itt_domain *domain = handle_find(key);
    if (domain) return domain;
    struct itt_domain draft = {.enabled = 1, .name = handle_text(name)};
    return (draft.name ? handle_add(key, &draft, sizeof draft) : NULL) ?: &other_domain;
}

struct itt_string *itt_string_handle_create(const char *text) {
    if (!text) return NULL;
    uint64_t key = hash_text(HANDLE_STRING, text);
    struct itt_string *string = handle_find(key);
    if (string) return string;
    struct itt_string draft = {.text = handle_text(text)};
    return (draft.text ? handle_add(key, &draft, sizeof draft) : NULL) ?: &other_string;
}
