/* Fills in the process's `scan_guide`, which tells a scan for lost blocks what only the process
 * itself can know. layout.h describes its fields. */
#pragma once

#include "page_set.h"

SHARED struct scan_guide scan_guide;

/* Notes which library is the allocator, given the malloc that the shim passes its calls on to. */
void guide_note_allocator(const void *next_malloc);

/* These note a call of mmap, munmap or sbrk, and return whether the allocator has made it. `caller`
 * is the call's return address, or 0 for munmap. What the program takes with sbrk lies among the
 * allocator's memory, but a scan must search it. */
bool guide_note_mapping(uintptr_t caller, const void *start, size_t size);
bool guide_note_sbrk(uintptr_t caller, const char *start, intptr_t increment);

/* From now on, each forked child notes in the guide whose blocks it has inherited. */
void guide_follow_forks(void);
