/* A set of pages of the process's address space, which any thread can change without a lock.
 *
 * The agent keeps two such sets, for its own memory and for the allocator's. The kernel merges
 * neighbouring anonymous mappings, so /proc/PID/maps cannot say who mapped which part. */
#pragma once

#include "../../layout.h"
#include "../base.h"

/* Where a set's list of bitmaps starts. layout.h describes the bitmaps. */
typedef _Atomic(struct page_bitmap *) page_set;

/* If there is no memory for a new bitmap, the pages are left out. */
void page_set_add(page_set *set, const void *start, size_t size);
void page_set_remove(page_set *set, const void *start, size_t size);
bool page_set_holds(page_set *set, const void *address);

/* Calls `visit` for each run of neighbouring pages in the set. */
void page_set_each_run(page_set *set, void (*visit)(void *context, uintptr_t start, uintptr_t end),
                       void *context);
