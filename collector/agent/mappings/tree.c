#include "tree.h"

static uint64_t priority_of(const struct range *range) { return hash_word(0, (uintptr_t)range); }

static struct range **child_towards(struct range *parent, const struct range *range) {
    return range->start < parent->start ? &parent->lower : &parent->higher;
}

struct range *tree_find(struct range *root, uintptr_t address) {
    struct range *found = NULL;
    while (root) {
        if (root->end > address) found = root;
        root = root->end > address ? root->lower : root->higher;
    }
    return found;
}

void tree_insert(struct range **root, struct range *range) {
    while (*root && priority_of(*root) > priority_of(range)) root = child_towards(*root, range);
    /* The subtree whose place it takes is split into the nodes below it and those above it. */
    struct range *rest = *root, **lower = &range->lower, **higher = &range->higher;
    *root = range;
    while (rest) {
        if (rest->start < range->start)
            *lower = rest, lower = &rest->higher, rest = rest->higher;
        else
            *higher = rest, higher = &rest->lower, rest = rest->lower;
    }
    *lower = *higher = NULL;
}

void tree_remove(struct range **root, struct range *range) {
    while (*root != range) root = child_towards(*root, range);
    /* Its two subtrees are joined in its place. */
    struct range *lower = range->lower, *higher = range->higher;
    while (lower && higher) {
        if (priority_of(lower) > priority_of(higher))
            *root = lower, root = &lower->higher, lower = lower->higher;
        else
            *root = higher, root = &higher->lower, higher = higher->lower;
    }
    *root = lower ?: higher;
}
