/* Where each supported version of CPython keeps what the agent reads.
 *
 * The agent is built without Python's headers, since one agent serves every version. These are
 * offsets in bytes, for a 64-bit build that has the GIL and is not a debug build. CPython keeps
 * them fixed through all the releases of one minor version. */
#pragma once

#include "../base.h"

/* How a thread's Python frames are tied to the native calls that evaluate them. Each such call
 * leaves a record on the native stack, whose address tells which call it is. */
enum frame_linkage {
    /* 3.10: a native call for every frame. The records are in a list of their own. */
    RECORD_PER_FRAME,
    /* 3.11: the same list, with one record for a run of frames. A run's first frame is marked. */
    RECORD_PER_RUN,
    /* From 3.12: the record is an entry frame, in the list of frames just outside its run. */
    ENTRY_FRAMES,
};

struct python_build {
    uint8_t minor;
    enum frame_linkage linkage;
    /* Each of the first two is 0 in the versions whose thread state lacks that field. */
    struct {
        uint16_t frame, record;
    } thread;
    struct {
        uint16_t frame, previous;
    } record;
    struct {
        uint16_t previous, code, owner, is_first_of_run;
        uint16_t instruction; /* an index in 3.10, and later a pointer into the code object */
    } frame;
    struct {
        uint16_t file, name, first_line, line_table, first_traceable;
        uint16_t size; /* from 3.11, the instructions follow at this offset */
    } code;
    /* Where the characters of a string start. */
    struct {
        uint16_t ascii, other;
    } text;
    /* From 3.13, the interpreter lists its own offsets. These are the places in that list of the
     * thread's frame, of a frame's `previous` and of a code object's file. */
    struct {
        uint16_t thread, frame, code;
    } listed;
};

/* The same in every supported version. */
enum {
    OBJECT_TYPE = 8,
    OBJECT_LENGTH = 16,
    TYPE_NAME = 24,
    TYPE_INSTANCE_SIZE = 32,
    TYPE_DESTRUCTOR = 48,
    BYTES_CONTENT = 32,
    TEXT_STATE = 32,
    INSTRUCTION_BYTES = 2,
    /* Values of a frame's owner. All from the second on mean an entry frame. */
    OWNED_BY_GENERATOR = 1,
    OWNED_BY_NATIVE_CALL = 3,
};

/* Reads a field of one of the interpreter's structures. */
#define FIELD(type, object, offset)                                                                \
    ({                                                                                             \
        type field_value;                                                                          \
        __builtin_memcpy(&field_value, (const char *)(object) + (offset), sizeof field_value);     \
        field_value;                                                                               \
    })

/* The build with this minor version of Python 3, or NULL. */
const struct python_build *python_build_of(unsigned minor);

/* Whether an interpreter's own description of itself agrees with `build`. `code_type` is its
 * PyCode_Type, and `runtime` its _PyRuntime. */
bool python_build_matches(const struct python_build *build, const char *code_type,
                          const char *runtime);
