/* Works out whose each resident page of a process is. A survey has three steps:
 *
 * 1. pieces.c cuts the process's mappings ("areas") by the ranges that its agent has recorded.
 * 2. pages.c reads /proc/PID/pagemap, and counts each piece's resident pages.
 * 3. heap_use.c lays the live blocks over the resident pages of the heap. What no block covers is
 *    free, and is charged to the old blocks that keep it from being given back.
 *
 * engine/resident/__init__.py decodes the results. Every figure is in bytes. */
#pragma once

#include "../merge.h"

/* What an area or a piece is used for. */
enum place {
    PLACE_FILES,
    PLACE_SHARED,
    PLACE_STACKS,
    PLACE_HEAP,
    PLACE_MAPPINGS,
    PLACE_AGENT,
    PLACE_UNCLAIMED, /* anonymous memory of which nothing is known */
    /* It follows a guard page. Before Linux 6.7, a stack's mapping can merge with the next one. */
    PLACE_LIKELY_STACKS,
    PLACES,
};

struct area {
    uint64_t start, end;
    uint64_t place, is_anonymous;
};

struct piece {
    struct area area;
    uint32_t site;
    uint16_t kind, flags; /* of the range that it lies in, if any */
};

/* Resident bytes, by whether they are a file's, and then by whether another mapping has them too.
 * The kernel's page of zeros counts as anonymous and shared. */
enum { ANONYMOUS, OF_FILE, EXCLUSIVE = 0, COMMON };
struct page_counts {
    uint64_t bytes[2][2];
};

/* The ranges of one site in the domain `mmap`. */
struct mapped_site {
    uint64_t site, exclusive, common;
    uint64_t running_threads, unjoined_threads;
    uint64_t unjoined_resident, unjoined_size;
};

struct pinning_site {
    uint64_t slot, pinned;
    uint64_t blocks, records; /* they differ if the records are samples */
};

/* The pages in which blocks can lie are kept as bitmaps, one for each region that has any. */
enum {
    UNIT_BYTES = 4096,
    CELL_UNITS = 16,
    CELL_BYTES = CELL_UNITS * UNIT_BYTES,
    REGION_CELLS = 32,
    REGION_BYTES = REGION_CELLS * CELL_BYTES,
};

struct cell {
    uint16_t resident, in_heap; /* a bit for each unit; the second is a part of the first */
    uint16_t occupied;          /* by a block */
    float used;                 /* by blocks, in the heap's units */
    float pinned_per_used;
};

struct region_bitmap {
    uint64_t start;
    struct cell cells[REGION_CELLS];
};

/* What the blocks cover. The first two have one value for the heap and one for other memory. */
struct heap_use {
    double used[2], variance[2];
    double untouched;         /* in blocks, and not resident */
    double occupied;          /* the heap's resident pages that may have a part of a block */
    double in_occupied_cells; /* the same, with all the pages of such a page's cell */
};

/* How an allocator rounds a request up. It adds `header` to the least of `capacities` that is
 * enough. Beyond the last of those, it adds `header` and rounds up to a multiple of 16. */
struct size_classes {
    struct array capacities; /* uint64_t, rising */
    uint64_t header;
};

struct survey {
    /* The caller sets these. The survey gives up once CLOCK_MONOTONIC passes the deadline. */
    uint64_t deadline_ns;
    struct size_classes classes;
    uint8_t heaps[2];        /* malloc's, which has `classes`, and Python's or else the same */
    uint64_t young_stamp;    /* a block that is younger pins nothing yet */
    uint64_t zone_cells;     /* how many cells are judged together */
    bool pins_what_is_below; /* whether a block also pins the free zones below it */

    struct array pieces, regions;
    struct page_counts places[PLACES];
    struct heap_use use;
    struct array mapped_sites, pinning_sites;
    uint32_t *index_by_slot; /* where a site is in the array that is being made, plus one */
    int error;               /* an errno value */
};

/* Makes room for one more item in an array that is only grown in this way. Returns the item, which
 * is zeroed, or NULL. */
void *survey_append(struct survey *survey, struct array *array, size_t item_size);

/* The item for a site's slot, which is appended if it is new. Its first word is then `key`. */
void *survey_site(struct survey *survey, struct array *array, size_t item_size, uint32_t slot,
                  uint64_t key);

/* `areas` are sorted and do not overlap. `records` are copies of the segment's, unchecked. */
void survey_cut_pieces(struct survey *survey, struct array areas, struct array records);
void survey_count_pages(struct survey *survey, int pagemap);

/* Where the blocks come from: a reader's, which the caller has locked, or else two arrays. */
struct block_source {
    struct merge *merge;
    struct array starts, sizes; /* uint64_t */
};
void survey_lay_blocks(struct survey *survey, const struct block_source *source);

void survey_free(struct survey *survey);
