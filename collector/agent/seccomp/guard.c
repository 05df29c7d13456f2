#include "guard.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <time.h>

#include "../session.h"

struct guarded_filter {
    struct guarded_filter *older;
    _Atomic enum { BEING_INSTALLED, INSTALLED, REJECTED } state;
    size_t length;
    struct sock_filter code[];
};

static struct arena arena = {.limit = 16 << 20};
static _Atomic(struct guarded_filter *) newest_filter;
/* How many filters the agent had no memory to copy. */
static _Atomic unsigned unknown_filters;
static _Atomic unsigned calls_under_way;

enum { SOME_FILE = 3, SOME_SIZE = 1 << 16, READ_WRITE = PROT_READ | PROT_WRITE };
#define CALL(group, name, ...)                                                                     \
    {                                                                                              \
        group, {                                                                                   \
            SYS_##name, { __VA_ARGS__ }                                                            \
        }                                                                                          \
    }

/* Every call that the agent makes, with the arguments that a filter is likely to test. A test holds
 * this list and the source together. */
static const struct {
    enum call_group group;
    struct system_call call;
} usual_calls[] = {
    CALL(CALLS_TO_COUNT, geteuid, 0),
    CALL(CALLS_TO_COUNT, openat, AT_FDCWD, 0, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK),
    CALL(CALLS_TO_COUNT, fstat, SOME_FILE),
    CALL(CALLS_TO_COUNT, flock, SOME_FILE, LOCK_SH | LOCK_NB),
    CALL(CALLS_TO_COUNT, mmap, 0, SOME_SIZE, READ_WRITE, MAP_SHARED, SOME_FILE),
    CALL(CALLS_TO_COUNT, close, SOME_FILE),
    CALL(CALLS_TO_GROW, mmap, 0, SOME_SIZE, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1),
    CALL(CALLS_TO_GROW, mremap, 0, 0, SOME_SIZE, MREMAP_MAYMOVE),
    CALL(CALLS_TO_GROW, madvise, 0, SOME_SIZE, MADV_POPULATE_WRITE),
    CALL(CALLS_TO_GROW, madvise, 0, SOME_SIZE, MADV_WIPEONFORK),
    CALL(OTHER_CALLS, madvise, 0, SOME_SIZE, MADV_DONTFORK),
    CALL(OTHER_CALLS, madvise, 0, SOME_SIZE, MADV_DONTNEED),
    CALL(OTHER_CALLS, openat, AT_FDCWD, 0, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600),
    CALL(OTHER_CALLS, futex, 0, FUTEX_WAIT),
    CALL(OTHER_CALLS, prctl, PR_GET_NAME),
    CALL(OTHER_CALLS, prlimit64, 0, RLIMIT_FSIZE),
    CALL(OTHER_CALLS, rt_sigaction, SIGTERM),
    CALL(OTHER_CALLS, rt_sigprocmask, -1),
    CALL(OTHER_CALLS, fchmod, SOME_FILE, 0600),
    CALL(OTHER_CALLS, ftruncate, SOME_FILE),
    CALL(OTHER_CALLS, getcwd, 0),
    CALL(OTHER_CALLS, getdents64, SOME_FILE),
    CALL(OTHER_CALLS, getpid, 0),
    CALL(OTHER_CALLS, getppid, 0),
    CALL(OTHER_CALLS, gettid, 0),
    CALL(OTHER_CALLS, mprotect, 0, SOME_SIZE, READ_WRITE),
    CALL(OTHER_CALLS, munlock, 0),
    CALL(OTHER_CALLS, munmap, 0),
    CALL(OTHER_CALLS, newfstatat, AT_FDCWD),
    CALL(OTHER_CALLS, pread64, SOME_FILE),
    CALL(OTHER_CALLS, process_vm_readv, 0),
    CALL(OTHER_CALLS, read, SOME_FILE),
    CALL(OTHER_CALLS, readlinkat, AT_FDCWD),
    CALL(OTHER_CALLS, renameat2, AT_FDCWD),
    CALL(OTHER_CALLS, statfs, 0),
    CALL(OTHER_CALLS, tgkill, 0),
    CALL(OTHER_CALLS, unlinkat, AT_FDCWD),
    CALL(OTHER_CALLS, write, SOME_FILE),
};

enum filter_verdict guard_worst_verdict(const struct sock_filter *code, size_t length,
                                        unsigned groups) {
    enum filter_verdict worst = FILTER_ALLOWS;
    for (size_t i = 0; i < LENGTH(usual_calls); i++) {
        if (!(usual_calls[i].group & groups)) continue;
        enum filter_verdict verdict = filter_verdict(code, length, &usual_calls[i].call);
        if (verdict > worst) worst = verdict;
    }
    return worst;
}

enum inherited_filter guard_inherited_filter(void) {
    static _Atomic enum inherited_filter inherited;
    if (likely(load_relaxed(&inherited))) return load_relaxed(&inherited);
    const char *preloads = settings_variable("LD_PRELOAD") ?: "";
    store_relaxed(&inherited, strstr(preloads, MARK_MAY_DO_NOTHING)   ? INHERITED_MAY_DO_NOTHING
                              : strstr(preloads, MARK_MAY_ONLY_COUNT) ? INHERITED_MAY_ONLY_COUNT
                                                                      : INHERITED_NOTHING);
    return load_relaxed(&inherited);
}

static bool inherited_filter_allows(const struct system_call *call) {
    enum inherited_filter inherited = guard_inherited_filter();
    /* The loader has just called mprotect itself, to load the agent. */
    if (likely(inherited == INHERITED_NOTHING) || call->number == SYS_mprotect) return true;
    for (size_t i = 0; inherited == INHERITED_MAY_ONLY_COUNT && i < LENGTH(usual_calls); i++)
        if (usual_calls[i].group == CALLS_TO_COUNT && usual_calls[i].call.number == call->number)
            return true;
    return false;
}

/* `filter` is the newest of those that must allow the call. */
static bool all_allow(const struct guarded_filter *filter, const struct system_call *call) {
    for (; filter; filter = filter->older)
        if (load_relaxed(&filter->state) != REJECTED &&
            filter_verdict(filter->code, filter->length, call) != FILTER_ALLOWS)
            return false;
    return !atomic_load(&unknown_filters) && inherited_filter_allows(call);
}

bool syscall_is_allowed(long number, long a, long b, long c, long d, long e, long f) {
    /* Pairs with the exchange in guard_add. */
    const struct guarded_filter *filters = atomic_load(&newest_filter);
    /* A descriptor that cannot be closed would stay open in the target. */
    return all_allow(filters, &(struct system_call){number, {a, b, c, d, e, f}}) &&
           (number != SYS_openat ||
            all_allow(filters, &(struct system_call){SYS_close, {SOME_FILE}}));
}

_Atomic(long (*)(long, ...)) guard_next_syscall;

static long call_kernel(long number, long a, long b, long c, long d, long e, long f) {
    int saved = errno;
    long result = (load_relaxed(&guard_next_syscall) ?: syscall)(number, a, b, c, d, e, f);
    if (result == -1) result = -errno;
    errno = saved;
    return result;
}

/* The agent does without most calls at no loss. Without these, it lacks memory, or cannot read a
 * stack or a module, and the report must say so. */
static void count_if_it_costs_figures(long number, long third_argument) {
    struct session *session = session_if_started();
    if (session &&
        (number == SYS_mremap || number == SYS_rt_sigprocmask || number == SYS_process_vm_readv ||
         (number == SYS_madvise && third_argument == MADV_POPULATE_WRITE)))
        add_relaxed(&session->segment.header->forbidden_calls, 1);
}

void guard_note_lack_of_memory(void) {
    struct session *session = session_if_started();
    if (session && !sys_is_allowed(mmap, NULL, SOME_SIZE, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS))
        add_relaxed(&session->segment.header->forbidden_calls, 1);
}

long raw_syscall(long number, long a, long b, long c, long d, long e, long f) {
    /* Pairs with guard_wait_for_other_threads: either that sees this call, or this call sees the
     * filter that was added before it. */
    atomic_fetch_add(&calls_under_way, 1);
    long result = -EPERM;
    if (syscall_is_allowed(number, a, b, c, d, e, f))
        result = call_kernel(number, a, b, c, d, e, f);
    else
        count_if_it_costs_figures(number, c);
    atomic_fetch_sub(&calls_under_way, 1);
    return result;
}

/* A program that confines each of its threads installs the same filter again and again. */
static struct guarded_filter *installed_copy(const struct sock_filter *code, size_t length) {
    struct guarded_filter *filter = atomic_load(&newest_filter);
    for (; filter; filter = filter->older)
        if (load_relaxed(&filter->state) == INSTALLED && filter->length == length &&
            memcmp(filter->code, code, length * sizeof *code) == 0)
            break;
    return filter;
}

struct guarded_filter *guard_add(const struct sock_filter *code, size_t length) {
    struct guarded_filter *filter = installed_copy(code, length);
    if (filter) return filter;
    if (!(filter = arena_take(&arena, sizeof *filter + length * sizeof *code))) {
        atomic_fetch_add(&unknown_filters, 1);
        return NULL;
    }
    filter->length = length;
    memcpy(filter->code, code, length * sizeof *code);
    filter->older = load_relaxed(&newest_filter);
    while (!atomic_compare_exchange_weak(&newest_filter, &filter->older, filter)) {}
    return filter;
}

void guard_settle(struct guarded_filter *filter, bool is_installed) {
    if (!filter && !is_installed) atomic_fetch_sub(&unknown_filters, 1);
    if (filter && load_relaxed(&filter->state) != INSTALLED)
        store_relaxed(&filter->state, is_installed ? INSTALLED : REJECTED);
}

/* The wait is bounded, since the count may never fall to 0: a thread may be stopped, or this may be
 * a signal handler that interrupted a call. */
void guard_wait_for_other_threads(void) {
    enum { MOST_NAPS = 300, NAP_NS = 1000 * 1000, SPINS_PER_NAP = 1000 * 1000 };
    const struct guarded_filter *newest = atomic_load(&newest_filter);
    const struct timespec nap = {.tv_nsec = NAP_NS};
    const int never_woken = 0;
    const struct system_call sleep = {SYS_futex, {(long)&never_woken, FUTEX_WAIT, 0, (long)&nap}};
    bool may_sleep = all_allow(
        newest && load_relaxed(&newest->state) == BEING_INSTALLED ? newest->older : newest, &sleep);
    for (int naps = 0; naps < MOST_NAPS && atomic_load(&calls_under_way); naps++) {
        if (may_sleep) call_kernel(SYS_futex, (long)&never_woken, FUTEX_WAIT, 0, (long)&nap, 0, 0);
        for (int spins = 0; !may_sleep && spins < SPINS_PER_NAP; spins++)
            if (!atomic_load(&calls_under_way)) return;
    }
}

void guard_after_fork(void) { store_relaxed(&calls_under_way, 0); }
