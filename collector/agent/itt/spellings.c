/* The A and W spellings of the calls that take text. Only Windows hosts have them, so they are also
 * exported, for code that is shared with those. W takes UTF-32, as wchar_t is here. */
#include "spellings.h"

#include <wchar.h>

#include "../arena.h"

/* NULL for NULL, and without memory. */
static const char *narrow(struct arena *arena, const wchar_t *wide) {
    char *text = wide ? arena_take(arena, 4 * wcslen(wide) + 1) : NULL;
    for (char *out = text; text && *wide; wide++) {
        uint32_t code = (uint32_t)*wide;
        if (code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) code = 0xfffd;
        int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
        *out++ = (char)((more ? 0xff80 >> more : 0) | code >> 6 * more);
        while (more--) *out++ = (char)(0x80 | (code >> 6 * more & 0x3f));
    }
    return text;
}

#define AS_IS(text) text
#define NARROWED(text) narrow(&texts, text)

#define DEFINE(result, name, PARAMETERS, ARGUMENTS)                                                \
    EXPORT result __itt_##name##A PARAMETERS(char) { return itt_##name ARGUMENTS(AS_IS); }         \
    EXPORT result __itt_##name##W PARAMETERS(wchar_t) {                                            \
        __attribute__((cleanup(arena_discard))) struct arena texts = {.limit = SIZE_MAX};          \
        return itt_##name ARGUMENTS(NARROWED);                                                     \
    }

ITT_SPELLINGS(DEFINE)
