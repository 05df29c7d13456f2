/* Poisson sampling by bytes. Every allocated byte has the same small chance of being picked, and
 * on average one in `mean` is. A block of `size` bytes is thus sampled with probability p = 1 -
 * exp(-length / mean), and a sample stands for 1 / p blocks.
 *
 * All arithmetic is in integers. The agent must not load libm into the target, nor change the
 * target's floating-point exception flags. */
#pragma once

#include "../base.h"

/* The number of bytes with which a block takes part. It is one more than its size, or an empty
 * block would never be sampled. Its chance and its count both follow from this length. */
INLINE uint64_t poisson_length(size_t size) { return size + (size != SIZE_MAX); }

/* Draws how many bytes pass before the next one that is picked. `random` is the generator's
 * state. */
uint64_t poisson_gap(uint64_t *random, uint64_t mean);

/* Returns how many blocks a sample stands for. That is 1 / p, rounded up or down at random so
 * that its expected value stays 1 / p. */
uint32_t poisson_count(uint64_t *random, uint64_t mean, size_t size);
