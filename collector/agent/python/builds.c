#include "builds.h"

#include <string.h>

const struct python_build *python_build_of(unsigned minor) {
    for (size_t i = 0; i < LENGTH(python_builds); i++)
        if (python_builds[i].minor == minor) return &python_builds[i];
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
