/* Fills in the process's `scan_guide`, which tells a scan for lost blocks what only the process
 * itself can know. layout.h describes its fields. */
#pragma once

#include "page_set.h"

SHARED struct scan_guide scan_guide;

/* Notes which library is the allocator, given the malloc that the shim passes its calls on to. */
void guide_note_allocator(const void *next_malloc);

/* From now on, each forked child notes in the guide whose blocks it has inherited. */
void guide_follow_forks(void);
