/* Cuts a process's areas into pieces, each of which has one use. */
#include "survey.h"

#include <unistd.h>

static const enum place place_of_kind[] = {
    [RANGE_MAPPING] = PLACE_MAPPINGS,
    [RANGE_STACK] = PLACE_STACKS,
    [RANGE_HEAP] = PLACE_HEAP,
    [RANGE_AGENT] = PLACE_AGENT,
};

static int lowest_first(const void *one, const void *other) {
    uint64_t a = ((const struct piece *)one)->area.start;
    uint64_t b = ((const struct piece *)other)->area.start;
    return (a > b) - (a < b);
}

/* The sound records, in the order of their addresses. They may still overlap. */
static struct array sorted_ranges(struct survey *survey, struct array records) {
    const uint64_t in_page = (uint64_t)getpagesize() - 1;
    struct array ranges = {0};
    for (size_t i = 0; i < COUNT(records, struct range_record); i++) {
        struct range_record record;
        memcpy(&record, (char *)records.items + i * sizeof record, sizeof record);
        uint64_t start = record.start & ~in_page, end = (record.end + in_page) & ~in_page;
        uint16_t kind = record.kind;
        if (record.version != record.begun_version || kind == RANGE_UNUSED || kind > RANGE_AGENT ||
            start >= end)
            continue;
        struct piece *range = survey_append(survey, &ranges, sizeof *range);
        if (!range) break;
        *range = (struct piece){{start, end, place_of_kind[kind], true},
                                record.site < MAX_SITES ? record.site : 0,
                                kind,
                                record.flags};
    }
    if (ranges.items)
        qsort(ranges.items, COUNT(ranges, struct piece), sizeof(struct piece), lowest_first);
    return ranges;
}

static void add_piece(struct survey *survey, struct piece like, uint64_t start, uint64_t end) {
    struct piece *piece = start < end ? survey_append(survey, &survey->pieces, sizeof like) : NULL;
    if (!piece) return;
    *piece = like;
    piece->area.start = start;
    piece->area.end = end;
}

static void count_thread(struct survey *survey, const struct piece *range) {
    struct mapped_site *site =
        survey_site(survey, &survey->mapped_sites, sizeof *site, range->site, range->site);
    if (!site) return;
    bool has_ended = range->flags & RANGE_ENDED;
    site->running_threads += !has_ended;
    site->unjoined_threads += has_ended;
    site->unjoined_size += has_ended ? range->area.end - range->area.start : 0;
}

void survey_cut_pieces(struct survey *survey, struct array areas, struct array records) {
    struct array ranges = sorted_ranges(survey, records);
    const struct piece *range = ranges.items, *last = range + COUNT(ranges, struct piece);
    for (const struct piece *each = range; each < last; each++)
        if (each->kind == RANGE_STACK) count_thread(survey, each);
    for (size_t i = 0; i < COUNT(areas, struct area); i++) {
        struct piece whole = {.area = ITEM(areas, struct area, i)};
        uint64_t at = whole.area.start, end = whole.area.end;
        /* A range can be out of date, so it counts only where the kernel has anonymous memory. */
        for (; whole.area.is_anonymous && range < last && range->area.start < end; range++) {
            if (range->area.end <= at) continue;
            uint64_t from = range->area.start > at ? range->area.start : at;
            add_piece(survey, whole, at, from);
            at = range->area.end < end ? range->area.end : end;
            add_piece(survey, *range, from, at);
            /* What followed the guard page ends here, so the rest is something else. */
            if (whole.area.place == PLACE_LIKELY_STACKS) whole.area.place = PLACE_UNCLAIMED;
            if (range->area.end > end) break; /* it goes on in the next area */
        }
        add_piece(survey, whole, at, end);
    }
    free(ranges.items);
}
