/* The spans that the program matches by an id, and that any thread may end: overlapped tasks,
 * regions and frames. */
#pragma once

#include "spans.h"

/* `kind` is SPAN_TASK, SPAN_REGION or SPAN_FRAME. */
void overlapping_begin(enum span_kind kind, const struct itt_domain *domain,
                       const struct itt_id *id, const struct itt_string *name, struct moment start);
void overlapping_end(enum span_kind kind, const struct itt_domain *domain, const struct itt_id *id,
                     struct moment end);

/* Of the open span with this id, of any kind; or 0. */
uint64_t overlapping_token(struct writer *writer, const struct itt_domain *domain, uint64_t id);
