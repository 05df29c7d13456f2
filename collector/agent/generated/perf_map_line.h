/* Reads the range of addresses at the start of a perf map's line, which is "START SIZE NAME" with
 * both numbers in hexadecimal. The agent and the daemon share this, so that they agree on a line.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct perf_map_line {
    uint64_t start, size;
    const char *name; /* NULL if the line is malformed */
};

static inline int hex_digit(char letter) {
    unsigned decimal = (unsigned)(letter - '0'), other = (unsigned)((letter | 0x20) - 'a');
    return decimal < 10 ? (int)decimal : other < 6 ? (int)other + 10 : -1;
}

static inline const char *past_blanks(const char *at, const char *end) {
    while (at < end && (*at == ' ' || *at == '\t')) at++;
    return at;
}

/* Reads a number and the blanks after it. Returns where they end, or NULL if either is missing. */
static inline const char *past_number(const char *at, const char *end, uint64_t *number) {
    if (end - at > 2 && at[0] == '0' && (at[1] | 0x20) == 'x') at += 2;
    const char *first = at;
    uint64_t value = 0;
    for (int digit; at < end && (digit = hex_digit(*at)) >= 0 && !(value >> 60); at++)
        value = value << 4 | (uint64_t)digit;
    const char *next = past_blanks(at, end);
    *number = value;
    return at > first && next > at ? next : NULL;
}

static inline struct perf_map_line perf_map_read_line(const char *at, const char *end) {
    struct perf_map_line line = {0};
    if (end - at > 3 && __builtin_memcmp(at, "\xef\xbb\xbf", 3) == 0) at += 3; /* byte order mark */
    if ((at = past_number(past_blanks(at, end), end, &line.start)))
        line.name = past_number(at, end, &line.size);
    return line;
}
