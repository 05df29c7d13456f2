/* The A and W spellings of the calls that take text. Only Windows hosts have them, so they are also
 * exported, for code that is shared with those. W takes UTF-32, as wchar_t is here. */
#include "spellings.h"

#include "../arena.h"
#include "formatting.h"

/* NULL for NULL, and without memory. */
static const char *narrow(struct arena *arena, const wchar_t *wide) {
    char *text = wide ? arena_take(arena, LONGEST_UTF8_CHARACTER * wcslen(wide) + 1) : NULL;
    for (char *out = text; text && *wide; wide++) out = append_utf8(out, *wide);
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
