/* Reads DWARF's encodings of numbers from a bounded range of memory. After one read has failed,
 * all later ones give 0, so a caller needs to check `failed` only at the end. */
#pragma once

#include <string.h>

#include "../base.h"

enum pointer_encoding {
    POINTER_NATIVE = 0x00,
    POINTER_ULEB = 0x01,
    POINTER_U16 = 0x02,
    POINTER_U32 = 0x03,
    POINTER_U64 = 0x04,
    POINTER_SLEB = 0x09,
    POINTER_S16 = 0x0a,
    POINTER_S32 = 0x0b,
    POINTER_S64 = 0x0c,
    POINTER_FORMAT_MASK = 0x0f,
    POINTER_FROM_HERE = 0x10,
    POINTER_FROM_HEADER = 0x30,
};

struct cursor {
    uintptr_t at, end;
    bool failed;
};

static inline uint64_t give_up(struct cursor *cursor) {
    cursor->failed = true;
    cursor->at = cursor->end;
    return 0;
}

/* Steps over `size` bytes, and returns a cursor for just those. */
static inline struct cursor read_block(struct cursor *cursor, uint64_t size) {
    if (cursor->end - cursor->at < size) size = give_up(cursor);
    cursor->at += size;
    return (struct cursor){cursor->at - size, cursor->at, cursor->failed};
}

static inline uint64_t read_fixed(struct cursor *cursor, size_t size) {
    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the low bytes come first");
    struct cursor bytes = read_block(cursor, size);
    uint64_t value = 0;
    if (!bytes.failed) memcpy(&value, (const void *)bytes.at, size);
    return value;
}

static inline uint64_t read_leb(struct cursor *cursor, bool is_signed) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64;) {
        uint64_t byte = read_fixed(cursor, 1);
        value |= (byte & 0x7f) << shift;
        shift += 7;
        if (byte & 0x80) continue;
        return is_signed && shift < 64 && (byte & 0x40) ? value | ~0ULL << shift : value;
    }
    return give_up(cursor);
}

static inline uint64_t read_uleb(struct cursor *cursor) { return read_leb(cursor, false); }

/* In two's complement, so that sums and products of damaged input wrap and stay defined. */
static inline uint64_t read_sleb(struct cursor *cursor) { return read_leb(cursor, true); }

static inline uint64_t read_number(struct cursor *cursor, uint8_t encoding) {
    switch (encoding & POINTER_FORMAT_MASK) {
    case POINTER_NATIVE:
    case POINTER_U64:
    case POINTER_S64: return read_fixed(cursor, 8);
    case POINTER_U32: return read_fixed(cursor, 4);
    case POINTER_S32: return (uint64_t)(int32_t)read_fixed(cursor, 4);
    case POINTER_U16: return read_fixed(cursor, 2);
    case POINTER_S16: return (uint64_t)(int16_t)read_fixed(cursor, 2);
    case POINTER_ULEB: return read_uleb(cursor);
    case POINTER_SLEB: return read_sleb(cursor);
    default: return give_up(cursor);
    }
}

static inline uintptr_t read_pointer(struct cursor *cursor, uint8_t encoding) {
    uintptr_t here = cursor->at;
    uint64_t number = read_number(cursor, encoding);
    switch (encoding & ~POINTER_FORMAT_MASK) {
    case 0: return number;
    case POINTER_FROM_HERE: return here + number;
    default: return give_up(cursor);
    }
}
