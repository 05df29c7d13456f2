/* The set of sites' parts, and the ring of finished records. records.h says what they are for. */
#include "records.h"

#include "ledger.h"

static uint32_t slot_of(const struct part *part) {
    return site_slot((uint32_t)part->site, (uint8_t)part->heap);
}

static bool make_room(struct parts *parts) {
    if (!parts->positions && !(parts->positions = calloc(SITE_SLOTS, sizeof *parts->positions)))
        return false;
    if (parts->count < parts->room) return true;
    struct part *items = realloc(parts->items, (2 * parts->room + 16) * sizeof *items);
    if (!items) return false;
    parts->items = items;
    parts->room = 2 * parts->room + 16;
    return true;
}

void parts_add(struct parts *parts, struct part part) {
    if ((parts->out_of_memory |= !make_room(parts))) return;
    uint32_t *position = &parts->positions[slot_of(&part)];
    if (*position < parts->count && slot_of(&parts->items[*position]) == slot_of(&part)) {
        parts->items[*position].blocks += part.blocks;
        parts->items[*position].bytes += part.bytes;
    } else {
        *position = parts->count++;
        parts->items[*position] = part;
    }
}

void parts_destroy(struct parts *parts) {
    free(parts->items);
    free(parts->positions);
}

static size_t size_with(uint64_t part_count) {
    return sizeof(struct record) + part_count * sizeof(struct part);
}

static void drop_oldest(struct records *records) {
    struct record *oldest = records->ring[records->first++ % MOST_RECORDS];
    records->part_count -= oldest->part_count;
    free(oldest);
}

static void keep(struct records *records, struct record *record) {
    while (records->end - records->first == MOST_RECORDS ||
           records->part_count + record->part_count > MOST_PARTS)
        drop_oldest(records);
    records->ring[records->end++ % MOST_RECORDS] = record;
    records->part_count += record->part_count;
}

static int larger_first(const void *left, const void *right) {
    uint64_t a = ((const struct part *)left)->bytes, b = ((const struct part *)right)->bytes;
    return (a < b) - (a > b);
}

/* Brings a record within MOST_PARTS_IN_ONE. The largest parts are kept, and the rest are added up
 * under site 0 ("other") of their heaps, so that the totals stay right. */
static void shorten(struct record *record) {
    struct part others[MAX_HEAPS] = {0};
    qsort(record->parts, record->part_count, sizeof(struct part), larger_first);
    uint64_t kept = 0;
    for (const struct part *part = record->parts; record->part_count--; part++)
        if (part->site && kept < MOST_PARTS_IN_ONE - MAX_HEAPS) {
            record->parts[kept++] = *part;
        } else {
            struct part *other = &others[part->heap];
            *other = (struct part){0, part->heap, other->blocks + part->blocks,
                                   other->bytes + part->bytes};
        }
    for (size_t heap = 0; heap < MAX_HEAPS; heap++)
        if (others[heap].blocks) record->parts[kept++] = others[heap];
    record->part_count = kept;
}

void records_add(struct records *records, struct record heading, struct parts *parts) {
    struct record *record = malloc(size_with(parts->count));
    if (!record) return;
    *record = heading;
    record->is_whole &= !parts->out_of_memory;
    for (uint32_t i = 0; i < parts->count; i++)
        if (parts->items[i].blocks) record->parts[record->part_count++] = parts->items[i];
    if (record->part_count > MOST_PARTS_IN_ONE) shorten(record);
    keep(records, realloc(record, size_with(record->part_count)) ?: record);
}

void records_destroy(struct records *records) {
    while (records->first < records->end) drop_oldest(records);
}

bool records_pack(const struct records *records, bool all, struct array *packed) {
    uint64_t latest[RECORD_KINDS] = {0};
    for (uint64_t number = records->first; number < records->end; number++)
        latest[records->ring[number % MOST_RECORDS]->kind] = number;
    if (!array_reserve(packed, (records->end - records->first) * sizeof(struct record) +
                                   records->part_count * sizeof(struct part)))
        return false;
    for (uint64_t number = records->first; number < records->end; number++) {
        const struct record *record = records->ring[number % MOST_RECORDS];
        if (all || latest[record->kind] == number)
            array_append(packed, record, size_with(record->part_count));
    }
    return true;
}

void records_unpack(struct records *records, struct array packed) {
    while (packed.bytes >= sizeof(struct record)) {
        struct record heading = ITEM(packed, struct record, 0);
        size_t size = size_with(heading.part_count);
        bool is_sound = heading.kind < RECORD_KINDS && heading.part_count <= MOST_PARTS_IN_ONE &&
                        size <= packed.bytes;
        struct record *record = is_sound ? malloc(size) : NULL;
        if (!record) return;
        keep(records, memcpy(record, packed.items, size));
        packed = (struct array){(char *)packed.items + size, packed.bytes - size};
    }
}
