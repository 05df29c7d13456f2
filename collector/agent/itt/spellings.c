/* The A and W forms of the ITT calls that take text. On Windows, A takes char and W takes wchar_t.
 * Linux's static part has neither, so the agent also exports them, for code that is shared with
 * Windows. Here wchar_t is UTF-32. */
#include "spellings.h"

#include "../arena.h"
#include "formatting.h"

/* Converts a wide text to UTF-8. Returns NULL if it is NULL, or if there is no memory. */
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
