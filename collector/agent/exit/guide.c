#include "guide.h"

#include <pthread.h>

#include "../clock.h"
#include "../writer.h"

/* The linker defines these two at the ends of the agent's own library. */
SHARED const char __ehdr_start[], _end[];

struct scan_guide scan_guide = {
    .agent_start = (uintptr_t)__ehdr_start,
    .agent_end = (uintptr_t)_end,
};

/* What the fork that is under way will add to its child's list of ancestors. */
static _Atomic uint64_t forking_segment, fork_begun_stamp;
static _Atomic bool has_whole_ancestry;

/* Makes the daemon remember the blocks that are live now, even after this process frees them. */
static void publish_fork(void) {
    struct writer *writer = writer_begin(false);
    store_relaxed(&forking_segment, writer ? writer->session->segment.inode : 0);
    if (!writer) return;
    lane_publish(&writer->lane, (struct event){.kind = EVENT_FORK, .address = 1});
    writer_end(writer);
}

static void before_fork(void) {
    store_relaxed(&has_whole_ancestry, scan_guide.ancestry_pid == (uint64_t)sys(getpid));
    store_relaxed(&fork_begun_stamp, clock_stamp());
    publish_fork();
}

static void in_forked_child(void) {
    uint64_t parent = load_relaxed(&forking_segment);
    bool fits = !parent || scan_guide.ancestor_count < MAX_ANCESTORS;
    scan_guide.ancestry_pid = fits && load_relaxed(&has_whole_ancestry) ? (uint64_t)sys(getpid) : 0;
    /* A parent without a segment has allocated nothing itself. */
    if (parent && fits)
        scan_guide.ancestors[scan_guide.ancestor_count++] =
            (struct ancestor){parent, load_relaxed(&fork_begun_stamp), clock_stamp()};
}

void guide_follow_forks(void) {
    scan_guide.ancestry_pid = (uint64_t)sys(getpid);
    /* The parent publishes again after the fork, for what its other threads allocated meanwhile. */
    pthread_atfork(before_fork, publish_fork, in_forked_child);
}
