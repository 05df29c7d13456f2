#include "builds.h"

#include <string.h>

/* clang-format off */
static const struct python_build builds[] = {
    {10, RECORD_PER_FRAME,
     .thread = {.frame = 24, .record = 48},
     .record = {.previous = 8},
     .frame = {.previous = 24, .code = 32, .instruction = 96},
     .code = {.file = 104, .name = 112, .first_line = 40, .line_table = 120, .size = 176},
     .text = {48, 72}},
    {11, RECORD_PER_RUN,
     .thread = {.record = 56},
     .record = {.frame = 8, .previous = 16},
     .frame = {.previous = 48, .code = 32, .instruction = 56, .owner = 69, .is_first_of_run = 68},
     .code = {.file = 112, .name = 120, .first_line = 72, .line_table = 136,
              .first_traceable = 168, .size = 184},
     .text = {48, 72}},
    {12, ENTRY_FRAMES,
     .thread = {.record = 56},
     .record = {.frame = 0},
     .frame = {.previous = 8, .code = 0, .instruction = 56, .owner = 70},
     .code = {.file = 112, .name = 120, .first_line = 68, .line_table = 136,
              .first_traceable = 176, .size = 192},
     .text = {40, 56}},
    {13, ENTRY_FRAMES,
     .thread = {.frame = 72},
     .frame = {.previous = 8, .code = 0, .instruction = 56, .owner = 70},
     .code = {.file = 112, .name = 120, .first_line = 68, .line_table = 136,
              .first_traceable = 184, .size = 200},
     .text = {40, 56},
     .listed = {.thread = 184, .frame = 232, .code = 280}},
    {14, ENTRY_FRAMES,
     .thread = {.frame = 72},
     .frame = {.previous = 8, .code = 0, .instruction = 56, .owner = 74},
     .code = {.file = 112, .name = 120, .first_line = 68, .line_table = 136,
              .first_traceable = 192, .size = 208},
     .text = {40, 56},
     .listed = {.thread = 208, .frame = 256, .code = 320}},
};
/* clang-format on */

const struct python_build *python_build_of(unsigned minor) {
    for (size_t i = 0; i < LENGTH(builds); i++)
        if (builds[i].minor == minor) return &builds[i];
    return NULL;
}

/* Compares the build with _Py_DebugOffsets, the list at the start of _PyRuntime. */
static bool matches_listed_offsets(const struct python_build *build, const char *runtime) {
    enum { IS_FREE_THREADED = 16, WORD = 8 };
    const unsigned frame = build->listed.frame, code = build->listed.code;
    const struct {
        unsigned place, value;
    } expected[] = {
        {IS_FREE_THREADED, false},
        {build->listed.thread, build->thread.frame},
        {frame, build->frame.previous},
        {frame + WORD, build->frame.code},
        {frame + 2 * WORD, build->frame.instruction},
        {frame + 4 * WORD, build->frame.owner},
        {code, build->code.file},
        {code + WORD, build->code.name},
        {code + 3 * WORD, build->code.line_table},
        {code + 4 * WORD, build->code.first_line},
    };
    if (!runtime || memcmp(runtime, "xdebugpy", WORD) != 0) return false;
    for (size_t i = 0; i < LENGTH(expected); i++)
        if (FIELD(uint64_t, runtime, expected[i].place) != expected[i].value) return false;
    return true;
}

bool python_build_matches(const struct python_build *build, const char *code_type,
                          const char *runtime) {
    /* A build with larger object headers has another field where the size should be. So once the
     * size matches, the name is known to be a pointer. */
    return code_type && (!build->listed.thread || matches_listed_offsets(build, runtime)) &&
           FIELD(uint64_t, code_type, TYPE_INSTANCE_SIZE) == build->code.size &&
           strcmp(FIELD(const char *, code_type, TYPE_NAME), "code") == 0;
}
