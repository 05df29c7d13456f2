/* The agent's part in naming code from /tmp/perf-PID.map, to which a JIT appends a line for each
 * piece of code that it makes. The daemon reads the names (reading/perf_map.py).
 *
 * A later line for the same address means that other code is there now. The daemon comes too late
 * to tell which of the two allocated, so the agent does two things. With each new location it notes
 * how long the map is at that moment. And it reads the lines that are appended, to learn which of
 * its addresses need a new location. */
#pragma once

#include "../session.h"

/* An address in generated code that has been on a stack. */
struct mapped_address {
    uintptr_t address;
    /* Whether the map existed when the address was first met. If not, the first line that covers
     * the address is taken to be about the same code, as when a JVM writes its map on request. */
    bool had_map;
    _Atomic bool is_replaced;
    _Atomic uint64_t line;    /* a hash of the last line that covered it since then, or 0 */
    _Atomic uint32_t used_at; /* the period in which it was last on a stack */
    struct mapped_address *next_nearby;
};

/* From now on, `is_replaced` is set when a new line covers the address. */
void perf_map_watch(struct mapped_address *mapped);

/* Reads the lines that are new. Returns whether the map has any. */
bool perf_map_catch_up(struct session *session);

/* The same, unless that has been done very often just now. */
void perf_map_look(void);

/* Whether no line has replaced the code at an address that is on a stack. Call perf_map_look first,
 * once for the whole stack. */
bool perf_map_still_has(struct mapped_address *mapped);

/* Tells the daemon where to find the map, and returns its present length. */
uint32_t perf_map_note_place(struct session *session);
