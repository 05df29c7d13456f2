/* A tournament tree, which tells the merge which lane has the earliest event.
 *
 * It is a binary tree in an array. Each leaf holds the stamp of one lane's next event. Node n holds
 * the earlier of its children, nodes 2n and 2n + 1, so node 1 holds the earliest of all. When that
 * lane moves on, only the nodes between its leaf and the root are compared again. With 3 lanes:
 *
 *     node:    1       2       3    4    5
 *     stamp:   10      12      10   14   12
 *              winner  4 or 5  (the leaves)
 *
 * A binary heap would also do, but its path depends on each comparison. Here the path is known
 * beforehand, so the processor has no load to wait for and no branch to guess. */
#pragma once

#include <stdint.h>

/* A lane's next stamp, and the index of that lane's leaf. */
struct entrant {
    uint64_t stamp;
    uint64_t leaf;
};

/* The stamp of a lane that has no event left. It loses to every other. */
#define NO_STAMP UINT64_MAX

struct tournament {
    struct entrant *nodes; /* room for twice as many as may enter */
    uint32_t count;
};

/* It uses a mask instead of a branch, which the processor could not predict. */
static inline struct entrant earlier_of(struct entrant a, struct entrant b) {
    uint64_t takes_b = -(uint64_t)(b.stamp < a.stamp);
    return (struct entrant){b.stamp < a.stamp ? b.stamp : a.stamp,
                            a.leaf ^ ((a.leaf ^ b.leaf) & takes_b)};
}

/* Builds the tree. The caller has put entrant i's stamp into node i, for each i below `count`.
 * Entrant i becomes leaf `count + i`. */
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

/* The earliest stamp among the other lanes. It is in one of the siblings on the winner's path. */
static inline uint64_t tournament_runner_up(const struct tournament *tournament) {
    uint64_t stamp = NO_STAMP;
    for (uint64_t n = tournament->nodes[1].leaf; n > 1; n /= 2)
        stamp = tournament->nodes[n ^ 1].stamp < stamp ? tournament->nodes[n ^ 1].stamp : stamp;
    return stamp;
}

/* Gives the winning lane its next stamp, and finds the new winner. */
static inline void tournament_replay(struct tournament *tournament, uint64_t stamp) {
    struct entrant *nodes = tournament->nodes, best = {stamp, nodes[1].leaf};
    for (uint64_t n = best.leaf; n > 1; n /= 2) {
        nodes[n] = best;
        best = earlier_of(best, nodes[n ^ 1]);
    }
    nodes[1] = best;
}
