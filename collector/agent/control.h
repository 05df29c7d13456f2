/* ITT's control over collection: pausing, detaching, and naming or ignoring a thread.
 *
 * While a process is paused, its allocations are skipped but its frees are still recorded, so no
 * block is left looking live. While it is detached, nothing is recorded. The word that says
 * "paused" is in the segment, since the daemon may write it too. */
#pragma once

#include "writer.h"

void control_set_paused(bool paused);
void control_detach(void);
/* For __itt_enable_attach: from now on, a resume also ends a detachment. */
void control_allow_undoing_detach(void);

void control_name_thread(const char *name);
void control_ignore_thread(void);

bool control_skips_slowly(struct session *session, struct writer *writer);

/* Whether an allocation must go unrecorded, because the process is paused or the thread is
 * ignored. `writer` may be NULL. */
INLINE bool control_skips(struct session *session, struct writer *writer) {
    return unlikely(load_relaxed(&session->segment.header->paused) ||
                    (writer && writer->is_held)) &&
           control_skips_slowly(session, writer);
}
