#include "handles.h"

#include <string.h>

#include "index.h"

static struct arena arena = {.limit = 64 << 20};
static struct index handles;

void *handle_find(uint64_t key) { return (void *)index_find(&handles, key); }

void *handle_add(uint64_t key, const void *draft, size_t size) {
    void *handle = arena_take(&arena, size);
    if (!handle) return NULL;
    return (void *)index_add(&handles, &arena, key, (uintptr_t)memcpy(handle, draft, size));
}

void *handle_take(size_t size) { return arena_take(&arena, size); }

const char *handle_text(const char *text) { return arena_copy_text(&arena, text); }
