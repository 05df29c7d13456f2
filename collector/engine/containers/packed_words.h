/* Packs a record of 64-bit words, most of which are zero or small, into a few bytes.
 *
 * A packed record is its own size in 2 bytes, then a bit for each word that is not zero, then those
 * words with 7 bits to a byte. Saved state holds sites in this form, so it must not change. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum {
    PACKED_MASK_BYTES = 10,
    MOST_PACKED_WORDS = 8 * PACKED_MASK_BYTES,
    PACKED_HEADER = sizeof(uint16_t) + PACKED_MASK_BYTES,
    LONGEST_PACKED = PACKED_HEADER + 10 * MOST_PACKED_WORDS,
};

/* Lets any structure of words be read and written as an array. */
typedef uint64_t __attribute__((may_alias)) record_word;

static inline uint16_t packed_size(const uint8_t *packed) {
    uint16_t size;
    memcpy(&size, packed, sizeof size);
    return size;
}

/* `packed` needs room for LONGEST_PACKED bytes. Returns how many were used. */
static inline uint16_t pack_words(uint8_t *packed, const void *record, unsigned count) {
    const record_word *words = record;
    uint64_t mask[2] = {0};
    for (unsigned i = 0; i < count; i++) mask[i / 64] |= (uint64_t)(words[i] != 0) << i % 64;
    memcpy(packed + sizeof(uint16_t), mask, PACKED_MASK_BYTES);
    uint8_t *next = packed + PACKED_HEADER;
    for (unsigned half = 0; half < 2; half++)
        for (; mask[half]; mask[half] &= mask[half] - 1) {
            uint64_t word = words[64 * half + (unsigned)__builtin_ctzll(mask[half])];
            for (; word > 0x7f; word >>= 7) *next++ = (uint8_t)word | 0x80;
            *next++ = (uint8_t)word;
        }
    uint16_t size = (uint16_t)(next - packed);
    memcpy(packed, &size, sizeof size);
    return size;
}

/* Whether a record starts at `packed` and ends within `available` bytes. */
static inline bool packed_fits(const uint8_t *packed, size_t available) {
    return available >= PACKED_HEADER && packed_size(packed) >= PACKED_HEADER &&
           packed_size(packed) <= available;
}

/* For a record that fits. If it is damaged, the words are wrong, but nothing is overrun. */
static inline void unpack_words(void *record, unsigned count, const uint8_t *packed) {
    record_word *words = memset(record, 0, count * sizeof *words);
    uint64_t mask[2] = {0};
    memcpy(mask, packed + sizeof(uint16_t), PACKED_MASK_BYTES);
    const uint8_t *next = packed + PACKED_HEADER, *end = packed + packed_size(packed);
    for (unsigned half = 0; half < 2; half++)
        for (; mask[half]; mask[half] &= mask[half] - 1) {
            uint64_t word = 0;
            for (unsigned shift = 0; next < end && shift < 64; shift += 7) {
                word |= (uint64_t)(*next & 0x7f) << shift;
                if (*next++ < 0x80) break;
            }
            unsigned index = 64 * half + (unsigned)__builtin_ctzll(mask[half]);
            if (index < count) words[index] = word;
        }
}
