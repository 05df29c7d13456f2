/* The agent's side of the segment: making the file in /dev/shm, and appending records to its
 * tables. collector/layout.h says what the tables hold.
 *
 * The file is large but sparse. The agent maps only the start of each table, and allocates pages
 * only as records are added. It keeps no descriptor. */
#pragma once

#include "../../layout.h"
#include "shm_folder.h"

enum { TABLE_VIEWS = 14 };

/* The agent's private account of a table. It never trusts a count in shared memory, which
 * another process may have overwritten. */
struct table {
    /* A view is a mapping of the table's start, and each is twice as long as the one before. A
     * table that outgrows a view gets a longer one and keeps the old, so pointers to records
     * stay valid. */
    _Atomic(char *) views[TABLE_VIEWS];
    _Atomic uint64_t count, reserved_bytes;
    _Atomic uint32_t refusals_before_retry;
    uint32_t record_size, capacity;
    uint64_t offset;
};

struct stamper;

struct segment {
    struct segment_header *header;
    struct table tables[TABLE_COUNT];
    /* Set when a lane has waited in vain. No lane waits again until the header's `progress`
     * reaches it. */
    _Atomic uint64_t wait_from_progress;
    _Atomic uint64_t mapped_bytes; /* in the views that were added as tables grew */
    /* Which /dev/shm it lies in, and what it may take there while that cannot be measured. */
    uint64_t file_system;
    _Atomic int64_t allowance;
    char stem[32];
    uint64_t inode;
    _Alignas(64) _Atomic(struct stamper *) sole_writer;
};

/* Whether a new segment would leave too little of /dev/shm free. Call it before segment_create. */
bool segment_lacks_room(struct segment *segment);

/* Makes the file and locks it. No daemon sees it until segment_announce gives it its final name. */
bool segment_create(struct segment *segment, uint32_t flags);
bool segment_announce(struct segment *segment);
void segment_destroy(struct segment *segment);

/* Unmaps a segment that has been in use, and leaves its file to the daemon. A thread on a fast path
 * may yet write to its cell, so throw-away memory takes the place of the cells. */
void segment_abandon(struct segment *segment);

/* For a forked child that is still inside a write: these map throw-away memory where the parent
 * had its segment, or one table. */
void segment_replace_with_scratch(struct segment *segment);
void table_replace_with_scratch(struct table *table);

/* Takes `count` consecutive zeroed records and returns the first one's id, or 0 if the table or
 * /dev/shm is full. */
uint32_t table_append(struct segment *segment, enum table_id id, uint32_t count, void **records);
/* For a table whose records have fixed places: makes the first `count` usable, and returns
 * record 0. Returns NULL if the table or /dev/shm is full. */
void *table_extend(struct segment *segment, enum table_id id, uint64_t count);

/* Allocates `bytes` more of the table, for something that the figures could do without. Returns
 * false if that would leave too little room for what they need: in the table, in /dev/shm, or in
 * the address space. */
bool table_reserve_if_spare(struct segment *segment, enum table_id id, uint64_t bytes);

/* Maps and allocates more of each table than it needs yet, for when it can no longer grow. */
void segment_reserve_ahead(struct segment *segment);

/* Counts a record that had to be left out, so that the report can say so. */
static inline void table_refuse(struct segment *segment, enum table_id id) {
    add_relaxed(&segment->header->tables[id].refused, 1);
}

void *table_record(struct segment *segment, enum table_id id, uint32_t record);

/* Adds a name, and returns its id, or 0 if there is no room. A text longer than `limit` is cut,
 * and then ends in a hash so that it stays distinct. */
uint32_t segment_add_name(struct segment *segment, const char *text, size_t limit);
