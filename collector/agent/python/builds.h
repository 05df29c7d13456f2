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

/* The types whose free lists the agent limits. */
enum reused_type {
    REUSED_TUPLES,
    REUSED_LISTS,
    REUSED_DICTS,
    REUSED_FLOATS,
    REUSED_INTS,
    REUSED_TYPES,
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
    /* The types before this one have a free list. */
    enum reused_type reused_types;
    /* Otherwise a dict's keys have one byte, with the logarithm of their number of slots. */
    bool has_keys_size_in_slots;
    bool has_dict_watchers;
};

/* clang-format off */
static const struct python_build python_builds[] = {
    {10, RECORD_PER_FRAME,
     .thread = {.frame = 24, .record = 48},
     .record = {.previous = 8},
     .frame = {.previous = 24, .code = 32, .instruction = 96},
     .code = {.file = 104, .name = 112, .first_line = 40, .line_table = 120, .size = 176},
     .text = {48, 72},
     .reused_types = REUSED_INTS, .has_keys_size_in_slots = true},
    {11, RECORD_PER_RUN,
     .thread = {.record = 56},
     .record = {.frame = 8, .previous = 16},
     .frame = {.previous = 48, .code = 32, .instruction = 56, .owner = 69, .is_first_of_run = 68},
     .code = {.file = 112, .name = 120, .first_line = 72, .line_table = 136,
              .first_traceable = 168, .size = 184},
     .text = {48, 72},
     .reused_types = REUSED_INTS},
    {12, ENTRY_FRAMES,
     .thread = {.record = 56},
     .record = {.frame = 0},
     .frame = {.previous = 8, .code = 0, .instruction = 56, .owner = 70},
     .code = {.file = 112, .name = 120, .first_line = 68, .line_table = 136,
              .first_traceable = 176, .size = 192},
     .text = {40, 56},
     .reused_types = REUSED_INTS, .has_dict_watchers = true},
    {13, ENTRY_FRAMES,
     .thread = {.frame = 72},
     .frame = {.previous = 8, .code = 0, .instruction = 56, .owner = 70},
     .code = {.file = 112, .name = 120, .first_line = 68, .line_table = 136,
              .first_traceable = 184, .size = 200},
     .text = {40, 56},
     .listed = {.thread = 184, .frame = 232, .code = 280},
     .reused_types = REUSED_INTS, .has_dict_watchers = true},
    {14, ENTRY_FRAMES,
     .thread = {.frame = 72},
     .frame = {.previous = 8, .code = 0, .instruction = 56, .owner = 74},
     .code = {.file = 112, .name = 120, .first_line = 68, .line_table = 136,
              .first_traceable = 192, .size = 208},
     .text = {40, 56},
     .listed = {.thread = 208, .frame = 256, .code = 320},
     .reused_types = REUSED_TYPES, .has_dict_watchers = true},
};
/* clang-format on */

/* The loops over frames are compiled once for each build, so that its offsets are constants. */
#define EACH_PYTHON_MINOR(action) action(10) action(11) action(12) action(13) action(14)
#define PYTHON_BUILD(minor) (&python_builds[(minor) - 10])

/* The same in every supported version. */
enum {
    OBJECT_TYPE = 8,
    OBJECT_LENGTH = 16,
    TYPE_NAME = 24,
    TYPE_INSTANCE_SIZE = 32,
    TYPE_DESTRUCTOR = 48,
    TYPE_FREE = 320,
    TYPE_COPIED_BYTES = 408, /* the whole type in 3.10; later versions add fields at its end */
    DICT_WATCHERS = 24,      /* a byte, from 3.12 */
    DICT_KEYS = 32,
    DICT_VALUES = 40,
    KEYS_REFERENCES = 0,
    KEYS_SIZE = 8,
    SMALLEST_KEYS_SLOTS = 8,
    BYTES_CONTENT = 32,
    TEXT_STATE = 32,
    INSTRUCTION_BYTES = 2,
    /* Values of a frame's owner. All from the second on mean an entry frame. */
    OWNED_BY_GENERATOR = 1,
    OWNED_BY_NATIVE_CALL = 3,
};

/* A dict's keys in 3.10. */
enum { OLD_KEYS_ENTRY_COUNT = 32, OLD_KEYS_INDICES = 40, OLD_KEYS_ENTRY_BYTES = 24 };

typedef void (*python_destructor)(char *object);

INLINE _Atomic(python_destructor) *destructor_of(char *type) {
    return (void *)(type + TYPE_DESTRUCTOR);
}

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
