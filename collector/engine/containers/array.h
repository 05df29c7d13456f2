/* An array of records in one buffer, which is how the engine passes them to and from Python. */
#pragma once

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

struct array {
    void *items;
    size_t bytes;
};

/* Makes an empty array with room for `bytes`, or returns false for lack of memory. The caller frees
 * `items`. */
static inline bool array_reserve(struct array *array, size_t bytes) {
    *array = (struct array){malloc(bytes ?: 1), 0};
    return array->items;
}

/* The array does not grow: the caller must have reserved enough room. */
static inline void array_append(struct array *array, const void *item, size_t bytes) {
    memcpy((char *)array->items + array->bytes, item, bytes);
    array->bytes += bytes;
}

#define APPEND(array, item) array_append(array, item, sizeof *(item))
#define COUNT(array, type) ((array).bytes / sizeof(type))

/* How many items of a sorted array are less than `value`. */
#define COUNT_BELOW(array, type, value)                                                            \
    ({                                                                                             \
        size_t low = 0;                                                                            \
        for (size_t high = COUNT(array, type); low < high;) {                                      \
            size_t middle = (low + high) / 2;                                                      \
            if (ITEM(array, type, middle) < (value))                                               \
                low = middle + 1;                                                                  \
            else                                                                                   \
                high = middle;                                                                     \
        }                                                                                          \
        low;                                                                                       \
    })

/* A copy of one item. It is not read in place, because a buffer from Python may be misaligned. */
#define ITEM(array, type, index)                                                                   \
    (*(type *)memcpy(&(type){0}, (const char *)(array).items + (index) * sizeof(type),             \
                     sizeof(type)))
