/* Counts the resident pages of each piece, through /proc/PID/pagemap.
 *
 * The kernel takes the process's mapping lock for only one page table at a time while that file is
 * read. For /proc/PID/smaps it holds the lock through a whole mapping, however large. */
#include "survey.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { ENTRIES_PER_READ = 4096, MOST_SKIPPED_ENTRIES = 64 };
static const uint64_t present_bit = 1ULL << 63, file_bit = 1ULL << 61, exclusive_bit = 1ULL << 56;

/* The argument of the PAGEMAP_SCAN ioctl, which headers from before Linux 6.7 lack. */
struct page_search {
    uint64_t size, flags, start, end, walk_end, found, found_room, most_pages;
    uint64_t inverted, all_of, any_of, reported;
};

/* The first address from `start` at which a page may be resident, or `end`. A program can reserve
 * terabytes and touch a few pages. A kernel that cannot search is read page by page. */
static uint64_t skip_absent(int pagemap, uint64_t start, uint64_t end) {
    enum { IS_PRESENT = 1 << 3 };
    /* The kernel keeps the mapping lock during one search, so its length is limited. */
    const uint64_t longest_search = 1ULL << 36;
    if (end - start > longest_search) end = start + longest_search;
    uint64_t found[3];
    struct page_search search = {
        sizeof search,   .start = start,  .end = end,           .found = (uintptr_t)found,
        .found_room = 1, .most_pages = 1, .any_of = IS_PRESENT, .reported = IS_PRESENT};
    int count = ioctl(pagemap, _IOWR('f', 16, struct page_search), &search);
    return count < 0 ? start : count ? found[0] : end;
}

/* The entries of the pages from `start` to `end`. Neighbouring pieces share a read. */
struct window {
    int pagemap;
    uint64_t page_bytes, start, end;
    uint64_t entries[ENTRIES_PER_READ];
};

static bool move_window(struct survey *survey, struct window *window, const struct piece *piece,
                        uint64_t start) {
    const struct piece *last =
        (struct piece *)((char *)survey->pieces.items + survey->pieces.bytes);
    uint64_t page = window->page_bytes, limit = start + ENTRIES_PER_READ * page;
    while (piece + 1 < last && piece->area.end < limit &&
           piece[1].area.start - piece->area.end <= MOST_SKIPPED_ENTRIES * page)
        piece++;
    uint64_t count = ((piece->area.end < limit ? piece->area.end : limit) - start) / page;
    ssize_t size = pread(window->pagemap, window->entries, count * sizeof(uint64_t),
                         (off_t)(start / page * sizeof(uint64_t)));
    /* The file reads as empty once the process has ended. */
    if (size <= 0) survey->error = size < 0 ? errno : ESRCH;
    if (monotonic_ns() > survey->deadline_ns) survey->error = ETIMEDOUT;
    window->start = start;
    window->end = start + (uint64_t)size / sizeof(uint64_t) * page;
    return !survey->error;
}

static void mark_resident(struct survey *survey, uint64_t page, uint64_t size, bool is_heap) {
    struct region_bitmap *region = survey->regions.items;
    if (region) region += COUNT(survey->regions, struct region_bitmap) - 1;
    if (!region || page - region->start >= REGION_BYTES) {
        if (!(region = survey_append(survey, &survey->regions, sizeof *region))) return;
        region->start = page / REGION_BYTES * REGION_BYTES;
    }
    struct cell *cell = &region->cells[page % REGION_BYTES / CELL_BYTES];
    uint16_t units = (uint16_t)(((1u << size / UNIT_BYTES) - 1) << page % CELL_BYTES / UNIT_BYTES);
    cell->resident |= units;
    if (is_heap) cell->in_heap |= units;
}

static struct page_counts count_piece(struct survey *survey, struct window *window,
                                      const struct piece *piece) {
    const struct area *area = &piece->area;
    const uint64_t page = window->page_bytes;
    bool may_have_blocks = area->place == PLACE_HEAP || area->place >= PLACE_UNCLAIMED;
    struct page_counts counts = {0};
    for (uint64_t at = area->start; at < area->end;) {
        if (at >= window->end && !move_window(survey, window, piece, at)) break;
        uint64_t end = window->end < area->end ? window->end : area->end, seen = 0;
        for (const uint64_t *entry = &window->entries[(at - window->start) / page]; at < end;
             at += page, entry++) {
            /* In anonymous memory, only the kernel's huge page of zeros is marked as a file's. */
            bool is_file = *entry & file_bit;
            if (!(*entry & present_bit) || (is_file && area->is_anonymous)) continue;
            seen = counts.bytes[is_file][*entry & exclusive_bit ? EXCLUSIVE : COMMON] += page;
            if (may_have_blocks) mark_resident(survey, at, page, area->place == PLACE_HEAP);
        }
        if (!seen && at < area->end) at = skip_absent(window->pagemap, at, area->end);
    }
    return counts;
}

static void add_to_site(struct survey *survey, const struct piece *piece, const uint64_t *bytes) {
    struct mapped_site *site =
        survey_site(survey, &survey->mapped_sites, sizeof *site, piece->site, piece->site);
    if (!site) return;
    site->exclusive += bytes[EXCLUSIVE];
    site->common += bytes[COMMON];
    if (piece->flags & RANGE_ENDED) site->unjoined_resident += bytes[EXCLUSIVE] + bytes[COMMON];
}

void survey_count_pages(struct survey *survey, int pagemap) {
    struct window *window = malloc(sizeof *window);
    if (!window) return (void)(survey->error = ENOMEM);
    window->pagemap = pagemap;
    window->page_bytes = (uint64_t)getpagesize();
    window->end = 0;
    const struct piece *piece = survey->pieces.items;
    for (size_t left = COUNT(survey->pieces, struct piece); left && !survey->error;
         left--, piece++) {
        struct page_counts counts = count_piece(survey, window, piece);
        for (int backing = ANONYMOUS; backing <= OF_FILE; backing++)
            for (int sharing = EXCLUSIVE; sharing <= COMMON; sharing++)
                survey->places[piece->area.place].bytes[backing][sharing] +=
                    counts.bytes[backing][sharing];
        if ((piece->kind == RANGE_MAPPING || piece->kind == RANGE_STACK) &&
            !(piece->flags & RANGE_INHERITED))
            add_to_site(survey, piece, counts.bytes[ANONYMOUS]);
    }
    free(window);
}
