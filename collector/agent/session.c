#include "session.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/mman.h>

#include "clock.h"
#include "mappings/records.h"
#include "modules/loader.h"
#include "modules/modules.h"
#include "seccomp/guard.h"
#include "segment/unobserved.h"
#include "stacks/window.h"
#include "writer.h"

enum { SESSION_ARENA_BYTES = 512 << 20 };

/* Fast states are mapped a block at a time, as threads come.
 *
 * After a fork, the child's one thread still points to its old fast state, which the kernel has
 * wiped. That one must stay empty, so the child goes on taking states where its parent left off.
 * There are more states than lanes, so it never comes round to that one. */
enum {
    FAST_STATES_PER_BLOCK = (16 << 10) / sizeof(struct fast_state),
    FAST_STATE_BLOCKS = (MAX_LANES + MAX_LANES / 2) / FAST_STATES_PER_BLOCK,
};

/* Memory that the kernel fills with zeros in a forked child (MADV_WIPEONFORK). That works however
 * the child was made, even by a raw clone that runs no fork handler. */
struct wiped_on_fork {
    struct status {
        _Atomic(struct session *) own;
        _Atomic(struct session *) session; /* `own`, or NULL while the process is detached */
        _Atomic bool failed;               /* no session could be made, and none will be tried */
    } status;
    struct fast_state first_fast_states[FAST_STATES_PER_BLOCK];
    _Atomic uint8_t sample_filter[SAMPLE_FILTER_SIZE]; /* not mapped in exact mode */
};

static struct status before_preparation = {.failed = true};
static struct status *status = &before_preparation;
_Atomic(struct session *) *session_slot = &before_preparation.session;
static _Atomic(struct fast_state *) fast_state_blocks[FAST_STATE_BLOCKS];
struct fast_state no_fast_state;

_Thread_local struct thread_state this_thread
    __attribute__((tls_model("initial-exec"))) = {.fast = &no_fast_state};

/* A forked child inherits these. */
static _Atomic uint32_t fast_states_taken;
static _Atomic uint32_t lasting_flags;
static _Atomic bool is_detached, is_stopped, starts_paused;
static _Atomic(struct session *) latest_session;
static _Atomic uint32_t latest_generation;
static int first_pid;

/* A child of a paused process starts paused. The daemon pauses a process by writing to its
 * segment, which the child will not have, so the word is copied here. */
void session_before_fork(void) {
    struct session *session = session_enter(false);
    if (!session) return;
    store_relaxed(&starts_paused, load_relaxed(&session->segment.header->paused) != 0);
    session_leave();
}

/* A child does not inherit the mappings of its parent's segment. But fork may be called by a
 * signal handler that interrupted a write to the segment, and the child then returns into that
 * write. So throw-away memory is mapped where the write may go. */
void session_in_forked_child(void) {
    guard_after_fork();
    struct session *inherited = load_relaxed(&latest_session);
    if (!inherited) return;
    /* An emulator may accept MADV_WIPEONFORK, and then not wipe. */
    if (inherited == load_relaxed(&status->own) && inherited->pid != sys(getpid)) {
        store_relaxed(&status->own, NULL);
        store_relaxed(session_slot, NULL);
        if (this_thread.fast != &no_fast_state) *this_thread.fast = (struct fast_state){0};
    }
    if (this_thread.open_calls) {
        segment_replace_with_scratch(&inherited->segment);
        store_relaxed(&latest_session, NULL);
    } else {
        /* The fast paths do not count in `open_calls`, so one may be under way. They write only
         * to cells. */
        table_replace_with_scratch(&inherited->segment.tables[TABLE_CELLS]);
    }
}

static void *map_wiped_on_fork(size_t size) {
    void *memory = map_private(size);
    if (!memory || sys(madvise, memory, size, MADV_WIPEONFORK) == 0) return memory;
    unmap_private(memory, size);
    return NULL;
}

/* Maps the block that holds the fast state of this number, unless it is there. NULL on failure. */
static struct fast_state *fast_state_block(uint32_t number) {
    const size_t size = FAST_STATES_PER_BLOCK * sizeof(struct fast_state);
    _Atomic(struct fast_state *) *place =
        &fast_state_blocks[number / FAST_STATES_PER_BLOCK % FAST_STATE_BLOCKS];
    /* Pairs with the exchange below. */
    struct fast_state *block = load_acquire(place);
    if (block) return block;
    struct fast_state *fresh = map_wiped_on_fork(size);
    if (!fresh || atomic_compare_exchange_strong(place, &block, fresh)) return fresh;
    unmap_private(fresh, size);
    return block;
}

struct fast_state *session_take_fast_state(void) {
    uint32_t number = load_relaxed(&fast_states_taken);
    struct fast_state *block;
    do {
        if (!(block = fast_state_block(number))) return NULL;
    } while (!atomic_compare_exchange_weak(&fast_states_taken, &number, number + 1));
    return &block[number % FAST_STATES_PER_BLOCK];
}

void session_map_ahead(struct session *session) {
    enum { PRIVATE_BYTES = 2 << 20, FAST_STATE_BLOCKS_AHEAD = 2 };
    segment_reserve_ahead(&session->segment);
    for (uint32_t i = 0; i <= FAST_STATE_BLOCKS_AHEAD; i++)
        fast_state_block(load_relaxed(&fast_states_taken) + i * FAST_STATES_PER_BLOCK);
    address_space_set_aside(PRIVATE_BYTES);
}

/* Returns NULL if the agent must stay off. */
static struct wiped_on_fork *read_settings_and_map(void) {
    if (!settings_read()) return NULL;
    unobserved_prepare();
    struct wiped_on_fork *wiped = NULL;
    if (guard_inherited_filter() == INHERITED_NOTHING)
        wiped = map_wiped_on_fork(settings.sample_bytes || attached_environment
                                      ? sizeof *wiped
                                      : offsetof(struct wiped_on_fork, sample_filter));
    if (!wiped) unobserved_count(UNOBSERVED_CONFINED);
    return wiped;
}

void session_prepare(void) {
    static bool prepared;
    if (prepared) return;
    prepared = true;
    int saved = errno;
    struct wiped_on_fork *wiped = read_settings_and_map();
    if (wiped) {
        first_pid = (int)sys(getpid);
        atomic_fetch_or(&lasting_flags, settings.complaints);
        clock_choose();
        stack_window_prepare();
        /* loader_prepare and pthread_atfork may call malloc. The shim records nothing until
         * `status` is in place. */
        loader_prepare();
        store_relaxed(&starts_paused, settings.starts_paused);
        if (!attached_environment)
            pthread_atfork(session_before_fork, NULL, session_in_forked_child);
        store_relaxed(&fast_state_blocks[0], wiped->first_fast_states);
        sample_filter = wiped->sample_filter;
        status = &wiped->status;
        session_slot = &status->session;
    }
    errno = saved;
}

static void discard(struct session *session) {
    arena_discard(&session->arena);
    unmap_private(session, sizeof *session);
}

/* Under `run` and `check`, a burst of short processes can outpace the daemon. Their segments are
 * about to be removed, so a short wait lets this process be observed after all. */
static bool wait_for_room(struct segment *segment) {
    enum { MOST_NAPS = 500, NAP_NS = 20 * 1000 * 1000 };
    for (int naps = 0, never_woken = 0; segment_lacks_room(segment); naps++) {
        if (settings.max_wait_ns != WAIT_FOREVER || naps == MOST_NAPS ||
            shm_daemon_presence() != PRESENT || !shm_has_ended_segment())
            return !segment_lacks_room(segment);
        sys(futex, &never_woken, FUTEX_WAIT, 0, &(struct timespec){.tv_nsec = NAP_NS});
    }
    return true;
}

/* Returns NULL on failure, and then `cause` says why. */
static struct session *create(enum unobserved_cause *cause) {
    *cause = UNOBSERVED_CONFINED;
    if (shm_daemon_presence() == ABSENT) {
        /* Nobody else will ever read or remove a segment that was meant for one daemon. */
        if (settings.max_wait_ns == WAIT_FOREVER) return NULL;
        shm_trim_ended();
    }
    address_space_read_limit();
    struct session *session = map_private(sizeof *session);
    if (!session) return NULL;
    session->generation = add_relaxed(&latest_generation, 1) + 1;
    session->pid = (int)sys(getpid);
    session->arena.limit = SESSION_ARENA_BYTES;
    uint32_t flags =
        load_relaxed(&lasting_flags) | (session->pid == first_pid ? 0 : SEGMENT_FORKED);
    bool paused = load_relaxed(&starts_paused), has_room = wait_for_room(&session->segment);
    if (!has_room) *cause = UNOBSERVED_NO_ROOM;
    if (!has_room || session->pid < 0 || !segment_create(&session->segment, flags)) {
        discard(session);
        return NULL;
    }
    store_relaxed(&session->segment.header->paused, paused);
    store_relaxed(&session->segment.header->was_paused, paused);
    return session;
}

/* This process will have no session. It is counted once, however many of its threads find out. */
static void give_up(enum unobserved_cause cause) {
    if (!atomic_exchange(&status->failed, true) && !load_relaxed(&status->own))
        unobserved_count(cause);
}

/* Pairs with the exchange in session_start. */
static struct session *own_session(void) { return load_acquire(&status->own); }

void session_detach(struct session *session) {
    if (atomic_exchange(&is_detached, true)) return;
    atomic_store(session_slot, NULL);
    add_relaxed(&session->detachments, 1);
    atomic_fetch_or(&session->segment.header->flags, SEGMENT_DETACHED);
    count_loss(&session->segment.header->detachments);
    writers_detach(session);
}

bool session_was_detached_meanwhile(void) {
    /* Pairs with the fence in writers_detach: one of the two threads sees the other's store. */
    store_load_fence();
    return load_relaxed(&is_detached);
}

static void end_detachment(void) {
    if (!atomic_exchange(&is_detached, false)) return;
    /* A forked child has none yet. */
    struct session *session = own_session();
    if (!session) return;
    atomic_store(session_slot, session);
    /* This second loss marks the end of the gap: only from now on is every free seen again. */
    count_loss(&session->segment.header->detachments);
    atomic_fetch_and(&session->segment.header->flags, ~(uint32_t)SEGMENT_DETACHED);
}

void session_undo_detach(void) {
    if (load_relaxed(&lasting_flags) & SEGMENT_MAY_UNDO_DETACH && !atomic_load(&is_stopped))
        end_detachment();
}

bool session_stop(void) {
    if (atomic_exchange(&is_stopped, true) || atomic_load(&is_detached)) return false;
    struct session *session = own_session();
    if (session) {
        atomic_fetch_or(&session->segment.header->flags, SEGMENT_STOPPED_BY_SECCOMP);
        session_detach(session);
    }
    atomic_store(&is_detached, true);
    return true;
}

void session_undo_stop(void) {
    atomic_store(&is_stopped, false);
    end_detachment();
}

void session_suspend(void) {
    struct session *session = own_session();
    if (session) session_detach(session);
    atomic_store(&is_detached, true);
}

void session_release(void) {
    /* A thread that finds the agent stopped may still add to the counts. */
    if (!atomic_load(&is_stopped)) unobserved_release();
    struct session *session = atomic_exchange(&status->own, NULL);
    if (!session) return;
    store_relaxed(&latest_session, NULL);
    for (struct writer *writer = load_relaxed(&session->writers); writer; writer = writer->older)
        if (writer->fast)
            writer->fast->writer = NULL, writer->fast->cell = writer->fast->python_cell = NULL;
    segment_abandon(&session->segment);
    for (size_t i = 0; i < SAMPLE_FILTER_SIZE; i++)
        if (load_relaxed(&sample_filter[i])) store_relaxed(&sample_filter[i], 0);
    discard(session);
}

bool session_start_anew(void) {
    if (status == &before_preparation || atomic_load(&is_stopped) || !settings_read()) return false;
    unobserved_prepare();
    first_pid = (int)sys(getpid);
    store_relaxed(&starts_paused, false);
    store_relaxed(&status->failed, false);
    atomic_fetch_and(&lasting_flags, ~(uint32_t)(SEGMENT_SHIM_BYPASSED | SEGMENT_PYTHON_FLAGS));
    atomic_store(&is_detached, false);
    bool has_session = session_enter(true);
    if (has_session) session_leave();
    return has_session;
}

/* Several threads may get here at once. Each makes a segment, and all but the first throw theirs
 * away, so that none has to wait for another. */
struct session *session_start(void) {
    struct session *winner = own_session();
    if (atomic_load(&is_detached)) {
        /* After `detach`, session_release may be freeing `winner`. That kind of detachment cannot
         * be undone, so the flag is tested first, and the session is loaded again afterwards. */
        if (winner && load_relaxed(&lasting_flags) & SEGMENT_MAY_UNDO_DETACH &&
            !load_relaxed(&winner->segment.header->paused))
            session_undo_detach();
        if (!atomic_load(&is_detached)) return own_session();
        /* The shim may have opened this thread's fast path again: see writers_detach. */
        if (this_thread.fast->cell) this_thread.fast->cell = NULL;
        if (!winner && load_relaxed(&is_stopped)) give_up(UNOBSERVED_CONFINED);
        return NULL;
    }
    if (winner || load_relaxed(&status->failed)) return own_session();
    enum unobserved_cause cause;
    struct session *session = create(&cause);
    if (!session) {
        give_up(cause);
        return own_session();
    }
    if (!atomic_compare_exchange_strong(&status->own, &winner, session)) {
        segment_destroy(&session->segment);
        discard(session);
        return winner;
    }
    store_release(session_slot, session); /* pairs with session_if_started */
    struct session *inherited = atomic_exchange(&latest_session, session);
    if (inherited) records_add_parents_mappings(session, inherited);
    if (inherited) discard(inherited);
    modules_publish_inherited(session);
    records_add_earlier_memory(session);
    if (!segment_announce(&session->segment)) {
        store_relaxed(&session->segment.header->reader, READER_GONE);
        unobserved_count(UNOBSERVED_CONFINED);
    }
    return session;
}

void session_add_flags(uint32_t flags) {
    atomic_fetch_or(&lasting_flags, flags);
    /* This avoids session_enter, which would return NULL while the process is detached. */
    session_count_call();
    struct session *session = own_session();
    if (session) atomic_fetch_or(&session->segment.header->flags, flags);
    session_leave();
}

bool session_has_flag(uint32_t flag) { return load_relaxed(&lasting_flags) & flag; }

uint32_t session_name_up_to(struct session *session, const char *text, size_t limit) {
    uint64_t key = hash_text(0, text);
    uint32_t id = (uint32_t)index_find(&session->names, key);
    if (!id && (id = segment_add_name(&session->segment, text, limit)))
        index_add(&session->names, &session->arena, key, id);
    return id;
}
