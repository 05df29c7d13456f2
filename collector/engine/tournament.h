/* Finds the lane with the earliest event, again and again.
 *
 * Node 1 is the winner, node n is the earlier of nodes 2n and 2n + 1, and the leaves follow the
 * others. Unlike a heap's, a replay's path is known beforehand, so it has no load to wait for and
 * no branch to guess. */
#pragma once

#include <stdint.h>

struct entrant {
    uint64_t stamp;
    uint64_t leaf;
};

/* Of a lane that has no event left. */
#define NO_STAMP UINT64_MAX

struct tournament {
    struct entrant *nodes; /* room for twice as many as may enter */
    uint32_t count;
};

static inline struct entrant earlier_of(struct entrant a, struct entrant b) {
    uint64_t takes_b = -(uint64_t)(b.stamp < a.stamp);
    return (struct entrant){b.stamp < a.stamp ? b.stamp : a.stamp,
                            a.leaf ^ ((a.leaf ^ b.leaf) & takes_b)};
}

/* The first `count` nodes hold the entrants' stamps. Entrant i becomes leaf `count + i`. */
static inline void tournament_begin(struct tournament *tournament) {
    struct entrant *nodes = tournament->nodes;
    uint32_t count = tournament->count;
    for (uint32_t i = 0; i < count; i++)
        nodes[count + i] = (struct entrant){nodes[i].stamp, count + i};
    for (uint32_t n = count; n-- > 1;) nodes[n] = earlier_of(nodes[2 * n], nodes[2 * n + 1]);
}

static inline uint64_t tournament_earliest(const struct tournament *tournament) {
    return tournament->count ? tournament->nodes[1].stamp : NO_STAMP;
}

static inline uint64_t tournament_runner_up(const struct tournament *tournament) {
    uint64_t stamp = NO_STAMP;
    for (uint64_t n = tournament->nodes[1].leaf; n > 1; n /= 2)
        stamp = tournament->nodes[n ^ 1].stamp < stamp ? tournament->nodes[n ^ 1].stamp : stamp;
    return stamp;
}

/* Gives the winner its next stamp. */
static inline void tournament_replay(struct tournament *tournament, uint64_t stamp) {
    struct entrant *nodes = tournament->nodes, best = {stamp, nodes[1].leaf};
    for (uint64_t n = best.leaf; n > 1; n /= 2) {
        nodes[n] = best;
        best = earlier_of(best, nodes[n ^ 1]);
    }
    nodes[1] = best;
}
