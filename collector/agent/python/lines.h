/* Reads a code object's table of lines, which says what line each instruction came from.
 *
 * Python's own PyCode_Addr2Line will not do: it uses caches that another thread may be building,
 * and the agent also runs in threads that have released the GIL. */
#pragma once

#include "builds.h"

/* A table can only be read from its start. The cursor keeps the place of the last search, so that
 * a long module, whose instructions run in order, is read once and not once for every line. */
struct line_cursor {
    uint64_t identity;         /* of the code object */
    size_t position;           /* of an entry in the table */
    int64_t instruction, line; /* what the entries before that one add up to */
};

/* The line of the instruction with this index, or 0 if it has none. */
uint32_t line_of_instruction(const struct python_build *build, const char *code, uint64_t identity,
                             int32_t instruction, struct line_cursor *cursor);
