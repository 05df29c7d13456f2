#include "hold.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "../clock.h"
#include "../shim/shim.h"
#include "guide.h"
#include "late_signals.h"
#include "stale_pointers.h"

enum {
    SHORTEST_SLEEP_NS = 1000 * 1000,
    LONGEST_SLEEP_NS = 64 * SHORTEST_SLEEP_NS,
    /* Silences are counted in sleeps rather than by the clock, so that time which the process has
     * spent stopped, as after Ctrl-Z, does not count. These are about 0.3 s and 10 s. */
    SILENT_SLEEPS_BEFORE_CHECKING = 10,
    MAX_SILENT_SLEEPS = 160,
    MAX_SLEEPS_FOR_MOVES = 2000,
};

int __cxa_atexit(void (*handler)(void *), void *argument, void *library);
int __cxa_at_quick_exit(void (*handler)(void *), void *library);

/* The first word of the command's lock file. The command sleeps on it as a futex. It is never
 * read or written here, so it cannot raise SIGBUS. */
static const void *doorbell;

static uintptr_t thread_pointer(void) {
#ifdef __x86_64__
    uintptr_t pointer;
    __asm__("mov %%fs:0, %0" : "=r"(pointer));
    return pointer;
#else
    return (uintptr_t)__builtin_thread_pointer();
#endif
}

static void sleep_while(struct segment_header *header, uint32_t state, long nanoseconds) {
    sys(futex, &header->exit_hold, FUTEX_WAIT, state, &(struct timespec){.tv_nsec = nanoseconds});
}

static bool is_under_way(uint32_t state) { return state != HOLD_NONE && state < HOLD_RELEASED; }

/* For every thread but the one that holds the process. */
static void wait_until_hold_is_over(struct segment_header *header) {
    for (uint32_t state; is_under_way(state = atomic_load(&header->exit_hold));)
        sleep_while(header, state, LONGEST_SLEEP_NS);
}

void hold_before_move(struct writer *writer) {
    struct segment_header *header = writer->session->segment.header;
    /* This exchange and the load after it pair with the exchange of `exit_hold` in hold_process
     * and the load in is_any_block_moving: at least one of the two threads sees the other. An
     * inner call of a reallocation must go on, because the hold is waiting for the outer one. */
    while (!atomic_exchange(&writer->is_moving, true) &&
           is_under_way(atomic_load(&header->exit_hold))) {
        hold_after_move(writer);
        wait_until_hold_is_over(header);
    }
}

static bool is_any_block_moving(struct session *session) {
    for (struct writer *writer = atomic_load(&session->writers); writer; writer = writer->older)
        if (atomic_load(&writer->is_moving)) return true;
    return false;
}

static bool wait_for_moves(struct session *session) {
    for (int sleeps = 0; is_any_block_moving(session); sleeps++) {
        if (sleeps == MAX_SLEEPS_FOR_MOVES) return false;
        sleep_while(session->segment.header, HOLD_BEGUN, SHORTEST_SLEEP_NS);
    }
    return true;
}

/* Returns false if the command has died or gone silent. It changes `progress` while it lives. */
static bool wait_for_release(struct segment_header *header) {
    uint64_t progress = load_relaxed(&header->progress);
    long sleep_ns = SHORTEST_SLEEP_NS;
    for (int silent_sleeps = 0; silent_sleeps < MAX_SILENT_SLEEPS; silent_sleeps++) {
        uint32_t state = atomic_load(&header->exit_hold);
        if (state == HOLD_RELEASED) return true;
        if (state == HOLD_ASKED_TO_ALLOW_TRACING) {
            /* Under Yama only an ancestor may read a process, and an orphan has lost them. */
            sys(prctl, PR_SET_PTRACER, settings.scanner_pid);
            atomic_compare_exchange_strong(&header->exit_hold, &state, HOLD_WAITING);
        }
        if (load_relaxed(&header->reader) == READER_GONE ||
            (silent_sleeps >= SILENT_SLEEPS_BEFORE_CHECKING && shm_daemon_presence() == ABSENT))
            return false;
        /* A ring is lost if the command is not asleep just then, so it is repeated. */
        if (doorbell) sys(futex, doorbell, FUTEX_WAKE, 1);
        sleep_while(header, HOLD_WAITING, sleep_ns);
        if (sleep_ns < LONGEST_SLEEP_NS) sleep_ns *= 2;
        uint64_t latest = load_relaxed(&header->progress);
        if (latest != progress) progress = latest, silent_sleeps = -1;
    }
    return false;
}

/* Returns the lowest address of the thread's stack that the program can still use.
 *
 * That is `innermost`, unless main or the thread's own function has returned. Then libc's frames
 * for exit lie where the function's were, and their unused slots still hold its variables. */
static uintptr_t start_of_live_stack(const struct caller *caller, uintptr_t innermost) {
    struct writer *writer = writer_begin(false);
    if (!writer) return innermost;
    const struct level *outermost = &writer->walker.levels[1],
                       *level = unwind(&writer->walker, &writer->modules, &caller->registers);
    const struct module *libc = level > outermost + 1 ? level->rule->module : NULL;
    while (libc && level > outermost && level->rule->module == libc) level--;
    uintptr_t start = libc && level == outermost ? outermost->sp : innermost;
    writer_end(writer);
    return start;
}

/* `exit_caller` is NULL for _exit. The caller has saved the program's registers in its frame, and
 * everything below that frame is the agent's. */
__attribute__((noinline)) static void hold_process(struct session *session,
                                                   const struct caller *exit_caller) {
    struct segment_header *header = session->segment.header;
    uint32_t state = HOLD_NONE;
    if (!atomic_compare_exchange_strong(&header->exit_hold, &state, HOLD_BEGUN)) {
        if (scan_guide.thread_pointer == thread_pointer()) return;
        /* Another thread began to exit first. Give it the time to end the process its way. */
        wait_until_hold_is_over(header);
        return sleep_while(header, atomic_load(&header->exit_hold), LONGEST_SLEEP_NS);
    }
    /* A signal handler would change the heap while it is read. */
    uint64_t all_signals = UINT64_MAX, blocked_before;
    bool has_blocked =
        sys(rt_sigprocmask, SIG_SETMASK, &all_signals, &blocked_before, sizeof all_signals) == 0;
    uintptr_t innermost = (uintptr_t)__builtin_dwarf_cfa();
    scan_guide.thread_pointer = thread_pointer();
    scan_guide.stack_pointer =
        exit_caller ? start_of_live_stack(exit_caller, innermost) : innermost;
    bool is_still = wait_for_moves(session);
    /* Not earlier, or a thread could be put to sleep in the middle of a move. */
    late_signals_catch();
    if (is_still) atomic_store(&header->exit_hold, HOLD_WAITING);
    if (!is_still || !wait_for_release(header)) atomic_store(&header->exit_hold, HOLD_GIVEN_UP);
    if (has_blocked) sys(rt_sigprocmask, SIG_SETMASK, &blocked_before, NULL, sizeof all_signals);
    late_signals_release();
}

/* The session, if this process is to be held; the caller must then call session_leave. It is not
 * held if a signal handler that interrupted the agent is ending it. */
static struct session *session_to_hold(void) {
    bool is_wanted = settings.scanner_pid && shim_state == SHIM_RECORDING;
    struct session *session = is_wanted && !this_thread.open_calls ? session_enter(false) : NULL;
    /* A child of vfork shares its parent's memory, and so sees its parent's session. */
    if (!session || session->pid == sys(getpid)) return session;
    session_leave();
    return NULL;
}

static void after_destructors(void *unused);

__attribute__((noinline)) static void hold_in_exit(struct caller caller) {
    __builtin_unwind_init(); /* saves the registers that may hold the program's pointers */
    struct session *session = session_to_hold();
    if (!session) return;
    /* A handler runs only once. Without a new one, a second thread that called exit during the
     * hold would end the process at once, and with its own exit status. */
    if (scan_guide.thread_pointer != thread_pointer() ||
        !load_relaxed(&session->segment.header->exit_hold))
        __cxa_atexit(after_destructors, NULL, NULL);
    hold_process(session, &caller);
    session_leave();
}

static void after_destructors(void *unused UNUSED) {
    erase_dead_frames();
    hold_in_exit(CALLER());
}

__attribute__((noinline)) static void hold_in_immediate_exit(void) {
    __builtin_unwind_init(); /* saves the registers that may hold the program's pointers */
    struct session *session = session_to_hold();
    if (!session) return;
    hold_process(session, NULL);
    session_leave();
}

/* exit's frames would otherwise lie over those of the last call that the program made. */
HOOK(__attribute__((noreturn)) void, exit, (int status)) {
    if (!NEXT(exit)) hook_find_next(HOOK_exit);
    if (settings.scanner_pid) erase_dead_frames();
    NEXT(exit)(status);
    __builtin_unreachable();
}

/* This may run in a signal handler, where dlsym is not safe. So the shim's constructor looks up
 * the next definition, and only an earlier constructor can get here without it. */
INLINE __attribute__((noreturn)) void exit_immediately(int status) {
    if (settings.scanner_pid) {
        erase_dead_frames();
        hold_in_immediate_exit();
    }
    if (!NEXT(_exit)) hook_find_next(HOOK__exit);
    NEXT(_exit)(status);
    __builtin_unreachable();
}

HOOK(__attribute__((noreturn)) void, _exit, (int status)) { exit_immediately(status); }
HOOK(__attribute__((noreturn)) void, _Exit, (int status)) { exit_immediately(status); }

static void map_doorbell(void) {
    char path[SHM_PATH_SIZE];
    shm_path(path, "daemon", "");
    long file = sys(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (file < 0) return;
    doorbell = mapping_or_null(sys(mmap, NULL, sizeof(uint32_t), PROT_READ, MAP_SHARED, file, 0));
    sys(close, file);
}

void hold_prepare(void) {
    if (!settings.scanner_pid) return;
    map_doorbell();
    guide_follow_forks();
    /* exit runs its handlers newest first. This one is older than the program's own, and than the
     * loader's, which runs every library's destructors. */
    __cxa_atexit(after_destructors, NULL, NULL);
    __cxa_at_quick_exit(after_destructors, NULL);
}
