/* Poisson sampling by bytes: every byte has the same chance, so a block of `size` bytes is sampled
 * with probability p = 1 - exp(-size / mean), and then stands for 1 / p blocks.
 *
 * All in integers: libm is not ours to load, nor the target's floating-point flags ours to set. */
#pragma once

#include "../base.h"

/* The number of bytes with which a block takes part. It is one more than its size, or an empty
 * block would never be sampled. Its chance and its count both follow from this length. */
INLINE uint64_t poisson_length(size_t size) { return size + (size != SIZE_MAX); }

/* How many bytes pass before the next one that is sampled. */
uint64_t poisson_gap(uint64_t *random, uint64_t mean);

/* 1 / p, rounded up or down at random so that its expectation stays 1 / p. */
uint32_t poisson_count(uint64_t *random, uint64_t mean, size_t size);
