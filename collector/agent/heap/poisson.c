#include "poisson.h"

typedef unsigned __int128 wide;

/* Fractions are fixed-point numbers, with FRACTION_BITS after the point. */
enum { FRACTION_BITS = 62, LOG_BITS = 40, TAYLOR_TERMS = 10, HALVINGS = 8 };
/* A block of this many times the mean is missed less than once in 10^13 times, so it stands for
 * exactly 1. */
enum { CERTAIN_MEANS = 32 };

#define ONE (1ULL << FRACTION_BITS)
#define LN_2 0x2c5c85fdf473de6bULL /* times ONE */

static uint64_t times(uint64_t a, uint64_t b) { return (uint64_t)((wide)a * b >> FRACTION_BITS); }

static uint64_t next_random(uint64_t *random) {
    *random += 0x9e3779b97f4a7c15ULL;
    return hash_word(hash_word(0, *random), 0);
}

/* Returns -log2(value / 2^64), with LOG_BITS after the point. Squaring a number doubles its
 * logarithm, so each squaring brings out one more bit. */
static uint64_t negative_log2(uint64_t value) {
    int zeros = __builtin_clzll(value);
    uint64_t mantissa = value << zeros >> (63 - FRACTION_BITS), fraction = 0;
    for (int bit = 0; bit < LOG_BITS; bit++) {
        mantissa = times(mantissa, mantissa);
        unsigned doubled = mantissa >= 2 * ONE;
        mantissa >>= doubled;
        fraction = fraction << 1 | doubled;
    }
    return ((uint64_t)(zeros + 1) << LOG_BITS) - fraction;
}

/* The gaps are exponentially distributed: -ln(u) * mean, for a uniform u between 0 and 1. */
uint64_t poisson_gap(uint64_t *random, uint64_t mean) {
    uint64_t means = times(negative_log2(next_random(random) | 1), LN_2);
    return (uint64_t)((wide)means * mean >> LOG_BITS);
}

/* Returns exp(-length / mean). The Taylor series is short for a small exponent, so the exponent
 * is halved several times, and the result then squared as often. */
static uint64_t chance_to_miss(uint64_t mean, uint64_t length) {
    uint64_t x = (uint64_t)(((wide)length << (FRACTION_BITS - HALVINGS)) / mean), chance = ONE;
#pragma GCC unroll 16 /* which turns the divisions into multiplications */
    for (uint64_t term = TAYLOR_TERMS; term; term--) chance = ONE - times(x, chance) / term;
    for (int i = 0; i < HALVINGS; i++) chance = times(chance, chance);
    return chance;
}

uint32_t poisson_count(uint64_t *random, uint64_t mean, size_t size) {
    uint64_t length = poisson_length(size);
    if (length >= CERTAIN_MEANS * mean) return 1;
    uint64_t chance = ONE - chance_to_miss(mean, length);
    uint64_t below_chance = (uint64_t)((wide)next_random(random) * chance >> 64);
    return (uint32_t)((ONE + below_chance) / chance);
}
