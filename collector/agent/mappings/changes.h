/* Lets any thread change the process's map of ranges (ranges.h) without ever waiting.
 *
 * The map is a tree, which only one thread at a time may work on. But mmap can be called from a
 * signal handler, or while another thread is suspended by a garbage collector, so a lock could
 * deadlock. A thread therefore queues its change, and then only tries to become the one that
 * applies changes. If another thread already is, it returns at once, and that one does the work.
 *
 * Changes are applied in the order in which they were queued. A range is released before the
 * kernel unmaps it, and added after the kernel has mapped it. So that order is the true one, even
 * when another thread is given the same addresses at once. */
#pragma once

#include "tree.h"

enum change_kind {
    CHANGE_USE,          /* the range now has this use, which may be RANGE_UNUSED */
    CHANGE_PROTECTION,   /* `use.flags` says whether the range is now RANGE_RESERVED */
    CHANGE_MOVE_BEGIN,   /* mremap may release the range from now on */
    CHANGE_MOVE_END,     /* the range now has the use that it had, with the site in `use`, if any */
    CHANGE_THREAD_START, /* as CHANGE_USE; `stamp` is from before the thread was made */
    CHANGE_THREAD_FLAGS, /* `use.flags` are added to the stack whose top page this is */
};

struct range_change {
    /* The next in the queue, or among the spare ones. */
    _Alignas(16) _Atomic(struct range_change *) next;
    enum change_kind kind;
    uintptr_t start, end;
    struct range_use use;
    uint64_t stamp;
    /* Applying a CHANGE_MOVE_BEGIN sets `earlier_use` in the change that will end the move. */
    struct range_change *move_end;
    struct range_use earlier_use;
};

/* A session's map, and the changes that are still to be made to it. */
struct mappings {
    _Atomic(struct range_change *) newest_change;
    _Atomic uint64_t spare_changes; /* the first one's address, below a count of the list's uses */
    _Atomic uint32_t change_count;  /* how many exist */
    _Atomic uint32_t heap;          /* the id of the domain `mmap`, or 0 before its first use */
    _Atomic bool is_being_changed, has_missed_a_change;
    /* Only the thread that has set `is_being_changed` uses these two. */
    struct range *tree, *spare_ranges;
};

struct session;

/* Returns an empty change for the caller to fill in and submit. Returns NULL if there is no memory,
 * and the map then forgets its blocks, since a stale one would look like a leak. */
struct range_change *change_take(struct session *session);

/* The caller must not be using its writer. */
void change_submit(struct session *session, struct range_change *change);

/* Takes a change of a kind that needs no more than these fields, and submits it. */
void change_range(struct session *session, enum change_kind kind, uintptr_t start, uintptr_t end,
                  struct range_use use);
