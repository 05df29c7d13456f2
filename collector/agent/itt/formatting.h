/* Turns the texts that ITT hosts pass into UTF-8, without calling malloc. */
#pragma once

#include <stdarg.h>
#include <wchar.h>

#include "../base.h"

enum { LONGEST_UTF8_CHARACTER = 4 };

/* Writes one UTF-32 character as UTF-8, whatever the locale, and returns where it ends. */
char *append_utf8(char *out, wchar_t character);

/* Like vsnprintf, which cannot be used because it calls malloc for wide strings, very long numbers
 * and numbered arguments. Returns false for a format that has one of the last two, or that printf
 * would not accept. `out` then holds only a part of the text. */
bool format_text(char *out, size_t size, const char *format, va_list arguments);
