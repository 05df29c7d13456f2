#include "lines.h"

/* One entry of a table: some instructions, and how far their line is from the previous entry's. */
struct line_entry {
    size_t size;
    int64_t instructions, line_change;
    bool has_line;
};

/* In 3.10 an entry is two bytes: a length of code in bytes, and a signed change of line. */
static struct line_entry read_pair(const uint8_t *at, const uint8_t *end) {
    enum { NO_LINE = INT8_MIN };
    int8_t change = at + 1 < end ? (int8_t)at[1] : NO_LINE;
    return (struct line_entry){2, at[0] / INSTRUCTION_BYTES, change == NO_LINE ? 0 : change,
                               change != NO_LINE};
}

/* A number in groups of 6 bits, lowest first, with its sign in the lowest bit. */
static int64_t read_signed(const uint8_t *at, const uint8_t *end) {
    enum { GROUP_BITS = 6, GOES_ON = 1 << GROUP_BITS, MOST_BITS = 36 };
    int64_t number = 0;
    for (int shift = 0; at < end && shift < MOST_BITS; at++, shift += GROUP_BITS) {
        number |= (int64_t)(*at % GOES_ON) << shift;
        if (!(*at & GOES_ON)) break;
    }
    return number & 1 ? -(number >> 1) : number >> 1;
}

/* From 3.11, only an entry's first byte has its top bit set. That byte holds the entry's form in
 * four bits, and its number of instructions in three. The other bytes are mostly columns. */
static struct line_entry read_location(const uint8_t *at, const uint8_t *end) {
    enum { STARTS_ENTRY = 0x80, FIRST_NEAR_FORM = 10, FIRST_FAR_FORM = 13, NO_LINE_FORM = 15 };
    unsigned form = *at >> 3 & 0xf;
    struct line_entry entry = {1, (*at & 7) + 1, 0, form != NO_LINE_FORM};
    if (form >= FIRST_NEAR_FORM && form < FIRST_FAR_FORM)
        entry.line_change = form - FIRST_NEAR_FORM;
    else if (form >= FIRST_FAR_FORM && entry.has_line)
        entry.line_change = read_signed(at + 1, end);
    while (at + entry.size < end && !(at[entry.size] & STARTS_ENTRY)) entry.size++;
    return entry;
}

uint32_t line_of_instruction(const struct python_build *build, const char *code, uint64_t identity,
                             int32_t instruction, struct line_cursor *cursor) {
    int first_line = FIELD(int, code, build->code.first_line);
    if (instruction < 0) return first_line > 0 ? (uint32_t)first_line : 0;
    if (cursor->identity != identity || cursor->instruction > instruction)
        *cursor = (struct line_cursor){.identity = identity, .line = first_line};
    const char *bytes = FIELD(const char *, code, build->code.line_table);
    const uint8_t *table = (const uint8_t *)bytes + BYTES_CONTENT;
    const uint8_t *end = table + FIELD(size_t, bytes, OBJECT_LENGTH);
    while (table + cursor->position < end) {
        const uint8_t *at = table + cursor->position;
        struct line_entry entry = build->minor == 10 ? read_pair(at, end) : read_location(at, end);
        int64_t line = cursor->line + entry.line_change;
        if (instruction < cursor->instruction + entry.instructions)
            return entry.has_line && line > 0 && line <= INT32_MAX ? (uint32_t)line : 0;
        cursor->position += entry.size;
        cursor->instruction += entry.instructions;
        cursor->line = line;
    }
    return 0;
}
