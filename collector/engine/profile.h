/* A site's statistics as LLVM's MemProf keeps them: blocks are merged in the order of their frees,
 * with times in whole milliseconds. Here the maxima and migrations are true, and nothing wraps. */
#pragma once

#include <stdint.h>

struct spread {
    uint64_t total, least, greatest;
};

/* engine/__init__.py decodes this as sites.Profile. */
struct profile {
    uint64_t blocks;
    struct spread size, lifetime;
    /* These four describe the block that was merged last. */
    uint64_t allocated_ms, freed_ms, allocating_cpu, freeing_cpu;
    uint64_t migrations, overlaps, same_allocating_cpu, same_freeing_cpu;
    struct spread accesses, density, lifetime_density;
};

struct life {
    uint64_t size, accesses, allocated_ms, freed_ms;
    uint32_t allocating_cpu, freeing_cpu;
};

static inline void spread_add(struct spread *spread, uint64_t earlier, uint64_t value,
                              uint64_t weight) {
    spread->total += value * weight;
    if (value < spread->least || !earlier) spread->least = value;
    if (value > spread->greatest) spread->greatest = value;
}

/* Merges one freed block into a profile. `weight` is how many blocks it stands for. */
static inline void profile_add(struct profile *profile, struct life life, uint64_t weight) {
    uint64_t earlier = profile->blocks;
    uint64_t lifetime = life.freed_ms > life.allocated_ms ? life.freed_ms - life.allocated_ms : 0;
    profile->blocks += weight;
    spread_add(&profile->size, earlier, life.size, weight);
    spread_add(&profile->lifetime, earlier, lifetime, weight);
    profile->migrations += (life.allocating_cpu != life.freeing_cpu) * weight;
    if (earlier) {
        profile->overlaps += life.allocated_ms < profile->freed_ms;
        profile->same_allocating_cpu += life.allocating_cpu == profile->allocating_cpu;
        profile->same_freeing_cpu += life.freeing_cpu == profile->freeing_cpu;
    }
    profile->allocated_ms = life.allocated_ms;
    profile->freed_ms = life.freed_ms;
    profile->allocating_cpu = life.allocating_cpu;
    profile->freeing_cpu = life.freeing_cpu;
    /* Most programs count no accesses. The three spreads below would then only stay at zero. */
    if (!(life.accesses | profile->accesses.total)) return;
    uint64_t density = life.accesses * 100 / (life.size ?: 1);
    spread_add(&profile->accesses, earlier, life.accesses, weight);
    spread_add(&profile->density, earlier, density, weight);
    spread_add(&profile->lifetime_density, earlier, density * 1000 / (lifetime ?: 1), weight);
}
