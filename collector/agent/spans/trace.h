/* The events of a timeline, which are sent only under `run --trace`. */
#pragma once

#include "../writer.h"

SHARED _Atomic uint32_t trace_handshakes;

/* Returns the instance's token. The writer has `spans`. */
uint64_t trace_begin(struct writer *writer, uint32_t span, uint64_t ns);
void trace_end(struct writer *writer, uint64_t token, uint64_t duration_ns, enum ending ending);
void trace_counter(struct writer *writer, uint32_t counter, uint64_t bits);

/* `type` is a counter_type, or 0 for text. */
void trace_metadata(struct writer *writer, uint64_t token, int type, const char *key_and_value,
                    size_t size);
