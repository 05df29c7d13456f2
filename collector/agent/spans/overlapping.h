/* The spans whose ends name them by an id, and may come from any thread: overlapped tasks, regions
 * and frames. The open ones are kept in one table for the whole process. */
#pragma once

#include "spans.h"

/* `kind` is SPAN_TASK, SPAN_REGION or SPAN_FRAME. */
void overlapping_begin(enum span_kind kind, const struct itt_domain *domain,
                       const struct itt_id *id, const struct itt_string *name, struct moment start);
void overlapping_end(enum span_kind kind, const struct itt_domain *domain, const struct itt_id *id,
                     struct moment end);

/* The timeline's token for the open span with this id, whatever its kind. 0 if there is none. */
uint64_t overlapping_token(struct writer *writer, const struct itt_domain *domain, uint64_t id);
