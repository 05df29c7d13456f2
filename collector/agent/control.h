/* Pausing, detaching, and what a thread says of itself.
 *
 * The word that says "paused" is in the segment, since the daemon may write it too. */
#pragma once

#include "writer.h"

void control_set_paused(bool paused);
void control_detach(void);
void control_allow_undoing_detach(void);

void control_name_thread(const char *name);
void control_ignore_thread(void);

bool control_skips_slowly(struct session *session, struct writer *writer);

/* Whether an allocation must go unrecorded. `writer` may be NULL. */
INLINE bool control_skips(struct session *session, struct writer *writer) {
    return unlikely(load_relaxed(&session->segment.header->paused) ||
                    (writer && writer->is_held)) &&
           control_skips_slowly(session, writer);
}
