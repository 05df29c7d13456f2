/* The memory of a survey. */
#include "survey.h"

#include <errno.h>

#include "../site_store.h"

void *survey_append(struct survey *survey, struct array *array, size_t item_size) {
    size_t count = array->bytes / item_size;
    /* The room doubles whenever the count reaches a power of two. */
    if (!(count & (count - 1))) {
        void *larger = realloc(array->items, (count ? 2 * count : 1) * item_size);
        if (!larger) return survey->error = ENOMEM, NULL;
        array->items = larger;
    }
    array->bytes += item_size;
    return memset((char *)array->items + count * item_size, 0, item_size);
}

void *survey_site(struct survey *survey, struct array *array, size_t item_size, uint32_t slot,
                  uint64_t key) {
    if (slot >= SITE_SLOTS) return NULL;
    if (!survey->index_by_slot && !(survey->index_by_slot = calloc(SITE_SLOTS, sizeof(uint32_t))))
        return survey->error = ENOMEM, NULL;
    /* The entry may be left over from another array. */
    size_t index = survey->index_by_slot[slot];
    uint64_t *item = index && index * item_size <= array->bytes
                         ? (uint64_t *)((char *)array->items + (index - 1) * item_size)
                         : NULL;
    if (item && *item == key) return item;
    if (!(item = survey_append(survey, array, item_size))) return NULL;
    survey->index_by_slot[slot] = (uint32_t)(array->bytes / item_size);
    *item = key;
    return item;
}

void survey_free(struct survey *survey) {
    free(survey->pieces.items);
    free(survey->regions.items);
    free(survey->mapped_sites.items);
    free(survey->pinning_sites.items);
    free(survey->index_by_slot);
}
