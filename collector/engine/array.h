/* Records that lie end to end, as they pass to and from Python. */
#pragma once

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

struct array {
    void *items;
    size_t bytes;
};

/* An empty array with room for so many bytes. The caller frees `items`. */
static inline bool array_reserve(struct array *array, size_t bytes) {
    *array = (struct array){malloc(bytes ?: 1), 0};
    return array->items;
}

static inline void array_append(struct array *array, const void *item, size_t bytes) {
    memcpy((char *)array->items + array->bytes, item, bytes);
    array->bytes += bytes;
}

#define APPEND(array, item) array_append(array, item, sizeof *(item))
#define COUNT(array, type) ((array).bytes / sizeof(type))

/* A copy, since Python's bytes need not be aligned. */
#define ITEM(array, type, index)                                                                   \
    (*(type *)memcpy(&(type){0}, (const char *)(array).items + (index) * sizeof(type),             \
                     sizeof(type)))
