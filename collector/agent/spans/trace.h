/* Sends the events from which `run --trace` writes a timeline. Otherwise spans send no events. */
#pragma once

#include "../writer.h"

/* How many static parts have connected to the agent. itt/metadata.c says why that matters. */
SHARED _Atomic uint32_t trace_handshakes;

/* Returns a token, by which the span's end and its metadata refer to it. The writer must come from
 * spans_enter. */
uint64_t trace_begin(struct writer *writer, uint32_t span, uint64_t ns);
void trace_end(struct writer *writer, uint64_t token, uint64_t duration_ns, enum ending ending);
void trace_counter(struct writer *writer, uint32_t counter, uint64_t bits);

/* `key_and_value` is the key, a NUL and the value. `type` is a counter_type, or 0 for text. */
void trace_metadata(struct writer *writer, uint64_t token, int type, const char *key_and_value,
                    size_t size);
