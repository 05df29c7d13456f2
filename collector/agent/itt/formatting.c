#include "formatting.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* With a width or a precision up to this, printf works on the stack alone. */
enum { LARGEST_FIELD = 999, NO_PRECISION = -1 };

char *append_utf8(char *out, wchar_t character) {
    uint32_t code = (uint32_t)character;
    if (code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) code = 0xfffd;
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *out++ = (char)((more ? 0xff80 >> more : 0) | code >> 6 * more);
    while (more--) *out++ = (char)(0x80 | (code >> 6 * more & 0x3f));
    return out;
}

/* One directive of a format, such as "%-8.3ld". */
struct directive {
    const char *flags, *length;
    size_t flags_size, length_size;
    long width, precision;
    char conversion;
};

static long read_number(const char **format, va_list *arguments) {
    if (**format == '*') return ++*format, va_arg(*arguments, int);
    long number = 0;
    for (; **format >= '0' && **format <= '9' && number <= LARGEST_FIELD; ++*format)
        number = number * 10 + (**format - '0');
    return number;
}

/* `format` starts after the percent sign, and is moved past the directive. */
static bool read_directive(const char **format, va_list *arguments, struct directive *found) {
    found->flags = *format;
    *format += found->flags_size = strspn(*format, "-+ #0");
    found->width = read_number(format, arguments);
    found->precision = **format == '.' ? (++*format, read_number(format, arguments)) : NO_PRECISION;
    found->length = *format;
    *format += found->length_size = strspn(*format, "hlzjt");
    found->conversion = *(*format)++;
    return found->conversion && found->flags_size <= strlen("-+ #0") && found->length_size <= 2 &&
           labs(found->width) <= LARGEST_FIELD && found->precision <= LARGEST_FIELD;
}

/* Converts as many whole characters as fit in `size` bytes with a terminator. */
static void narrow(char *out, size_t size, const wchar_t *wide) {
    for (const char *end = out + size - 1; out < end && *wide; wide++) {
        char bytes[LONGEST_UTF8_CHARACTER];
        ptrdiff_t count = append_utf8(bytes, *wide) - bytes;
        if (count > end - out) break;
        out = mempcpy(out, bytes, (size_t)count);
    }
    *out = '\0';
}

static void print_wide(char *out, size_t size, const struct directive *found, const wchar_t *wide) {
    bool is_cut = found->precision >= 0 && (size_t)found->precision < size;
    narrow(out, is_cut ? (size_t)found->precision + 1 : size, wide ?: L"(null)");
    size_t length = strlen(out), width = (size_t)labs(found->width);
    if (width >= size) width = size - 1;
    if (length >= width) return;
    bool pads_right = found->width < 0 || memchr(found->flags, '-', found->flags_size);
    if (!pads_right) memmove(out + width - length, out, length);
    memset(pads_right ? out + length : out, ' ', width - length);
    out[width] = '\0';
}

static bool print_directive(char *out, size_t size, const struct directive *found,
                            va_list *arguments) {
    char conversion = found->conversion, format[16] = "%";
    bool is_long = found->length_size && *found->length != 'h';
    char *end = stpcpy(mempcpy(format + 1, found->flags, found->flags_size), "*.*");
    *(char *)mempcpy(end, found->length, found->length_size) = conversion;
#define PRINT(type)                                                                                \
    snprintf(out, size, format, (int)found->width, (int)found->precision, va_arg(*arguments, type))
    if (conversion == 'S' || (conversion == 's' && is_long))
        print_wide(out, size, found, va_arg(*arguments, const wchar_t *));
    else if (conversion == 'C' || (conversion == 'c' && is_long))
        print_wide(out, size, found, (wchar_t[]){(wchar_t)va_arg(*arguments, wint_t), 0});
    else if (strchr("diouxXc", conversion))
        is_long ? PRINT(long) : PRINT(int);
    else if (strchr("eEfFgGaA", conversion) && found->length_size <= 1)
        PRINT(double);
    else if (strchr("sp", conversion))
        PRINT(const void *);
    else if (conversion == '%')
        snprintf(out, size, "%%");
    else
        return false;
    return true;
}

bool format_text(char *out, size_t size, const char *format, va_list arguments) {
    int saved = errno;
    va_list rest;
    va_copy(rest, arguments);
    bool is_valid = true;
    const char *end = out + size - 1;
    while (is_valid && *format && out < end) {
        struct directive found;
        if ((*out = *format++) != '%') {
            out++;
        } else if ((is_valid = read_directive(&format, &rest, &found) &&
                               print_directive(out, (size_t)(end - out) + 1, &found, &rest))) {
            out += strlen(out);
        }
    }
    *out = '\0';
    va_end(rest);
    errno = saved;
    return is_valid;
}
