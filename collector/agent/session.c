#include "session.h"

#include <pthread.h>
#include <sys/mman.h>

#include "clock.h"
#include "loader.h"
#include "modules.h"
#include "stack_window.h"

enum { SESSION_ARENA_BYTES = 256 << 20 };

/* The page that fork wipes. */
struct unshared {
    _Atomic(struct session *) session;
    _Atomic bool failed;
};

static struct unshared before_preparation = {.failed = true};
static struct unshared *unshared = &before_preparation;
_Atomic(struct session *) *session_slot = &before_preparation.session;

_Thread_local struct thread_state this_thread __attribute__((tls_model("initial-exec")));

/* Unlike the page, these are inherited. */
static _Atomic uint32_t lasting_flags;
static _Atomic(struct session *) latest_session;
static _Atomic uint32_t latest_generation;
static int first_pid;

/* fork may be called by a signal handler that interrupted a write, and the child may return into
 * that write. It must then find memory where the parent's segment and session were. */
static void in_forked_child(void) {
    struct session *inherited = load_relaxed(&latest_session);
    /* An emulator may accept MADV_WIPEONFORK, and then not wipe. */
    if (inherited && inherited->pid != sys(getpid)) store_relaxed(session_slot, NULL);
    if (!inherited || !this_thread.open_calls) return;
    segment_replace_with_scratch(&inherited->segment);
    store_relaxed(&latest_session, NULL);
}

void session_prepare(void) {
    static bool prepared;
    if (prepared) return;
    prepared = true;
    int saved = errno;
    struct unshared *page = settings_read() ? map_private(settings.page_size) : NULL;
    if (page && sys(madvise, page, settings.page_size, MADV_WIPEONFORK) == 0) {
        first_pid = (int)sys(getpid);
        clock_choose();
        stack_window_prepare();
        /* These two may call malloc. Until the page is in place, the shim records nothing. */
        loader_prepare();
        pthread_atfork(NULL, NULL, in_forked_child);
        unshared = page;
        session_slot = &page->session;
    }
    errno = saved;
}

static void discard(struct session *session) {
    arena_discard(&session->arena);
    sys(munmap, session, sizeof *session);
}

static struct session *create(void) {
    if (shm_daemon_presence() == ABSENT) {
        /* Nobody else will ever read or remove a segment that was meant for one daemon. */
        if (settings.max_wait_ns == WAIT_FOREVER) return NULL;
        shm_trim_ended();
    }
    struct session *session = map_private(sizeof *session);
    if (!session) return NULL;
    session->generation = add_relaxed(&latest_generation, 1) + 1;
    session->pid = (int)sys(getpid);
    session->arena.limit = SESSION_ARENA_BYTES;
    uint32_t flags =
        load_relaxed(&lasting_flags) | (session->pid == first_pid ? 0 : SEGMENT_FORKED);
    if (segment_create(&session->segment, flags)) return session;
    discard(session);
    return NULL;
}

/* Threads that race here each make a segment, and all but one throw theirs away: nobody waits. */
struct session *session_start(void) {
    if (load_relaxed(&unshared->failed)) return session_if_started();
    struct session *session = create(), *winner = NULL;
    if (!session) {
        store_relaxed(&unshared->failed, true);
        return session_if_started();
    }
    if (!atomic_compare_exchange_strong(session_slot, &winner, session)) {
        segment_destroy(&session->segment);
        discard(session);
        return winner;
    }
    struct session *inherited = atomic_exchange(&latest_session, session);
    if (inherited) discard(inherited);
    modules_publish_inherited(session);
    if (!segment_announce(&session->segment))
        store_relaxed(&session->segment.header->reader, READER_GONE);
    return session;
}

void session_add_flags(uint32_t flags) {
    atomic_fetch_or(&lasting_flags, flags);
    struct session *session = session_enter(false);
    if (!session) return;
    atomic_fetch_or(&session->segment.header->flags, flags);
    session_leave();
}
