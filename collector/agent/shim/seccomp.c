/* The hooks through which the agent notices that the program confines itself with seccomp.
 *
 * libc has no wrapper for the seccomp call, so programs use prctl or syscall. libseccomp goes
 * through the same two. seccomp/guard.h says what the agent does with a filter. */
#include <linux/seccomp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include "../seccomp/guard.h"
#include "../writer.h"
#include "mappings.h"
#include "shim.h"

/* A call of prctl or syscall that may install a filter, or enter strict mode. */
struct request {
    enum hook_id hook;
    const struct system_call *call;
    bool is_strict;
    unsigned long flags;
    const struct sock_fprog *program;
};

/* Strict mode allows read, write, exit and sigreturn, none of which the agent needs. */
static const struct sock_filter kills_always[] = {BPF_STMT(BPF_RET, SECCOMP_RET_KILL_THREAD)};

/* libseccomp tests the kernel with calls that are meant to fail, and a program may pass any
 * pointer. If an earlier filter forbids the test, only NULL is taken to be bad. */
static bool can_read(const void *start, size_t size) {
    if (!start || !sys_is_allowed(rt_sigprocmask, -1, start, NULL, sizeof(uint64_t))) return start;
    uintptr_t page = (uintptr_t)start / settings.page_size * settings.page_size;
    for (; page < (uintptr_t)start + size; page += settings.page_size)
        if (!page || !is_readable((const void *)page)) return false;
    return page > (uintptr_t)start;
}

static bool is_whole(const struct sock_fprog *program) {
    return can_read(program, sizeof *program) && program->len && program->len <= BPF_MAXINSNS &&
           can_read(program->filter, program->len * sizeof *program->filter);
}

static bool allows(const struct sock_fprog *program, long number) {
    return filter_verdict(program->filter, program->len, &(struct system_call){.number = number}) ==
           FILTER_ALLOWS;
}

/* Does now what the filter may not let the agent do later. */
static void prepare_for(const struct sock_fprog *program) {
    struct writer *writer = writer_begin(true);
    if (!writer) return;
    if (guard_worst_verdict(program->filter, program->len, CALLS_TO_GROW) != FILTER_ALLOWS)
        session_map_ahead(writer->session);
    writer_end(writer);
}

/* Returns the entry for LD_PRELOAD that warns the agents of programs which this one starts, or NULL
 * if they need no warning. It comes from the real malloc, since some interpreters free the entries
 * of the environment. */
static char *marked_preloads(const struct sock_fprog *program) {
    const char *preloads = settings_variable("LD_PRELOAD");
    if (!preloads || !(allows(program, SYS_execve) || allows(program, SYS_execveat)) ||
        guard_worst_verdict(program->filter, program->len, ALL_CALLS) != FILTER_MAY_KILL)
        return NULL;
    const char *mark =
        guard_worst_verdict(program->filter, program->len, CALLS_TO_COUNT) == FILTER_ALLOWS
            ? MARK_MAY_ONLY_COUNT
            : MARK_MAY_DO_NOTHING;
    if (strstr(preloads, mark)) return NULL;
    char *entry = NEXT(malloc)(sizeof "LD_PRELOAD=" + strlen(preloads) + strlen(mark));
    if (entry) strcpy(stpcpy(stpcpy(entry, "LD_PRELOAD="), preloads), mark);
    return entry;
}

/* One store of a pointer is safe while other threads read the environment, as setenv is not. */
static void replace_preloads(char *entry) {
    for (char **place = environ; place && *place; place++)
        if (strncmp(*place, entry, strlen("LD_PRELOAD=")) == 0)
            __atomic_store_n(place, entry, __ATOMIC_RELEASE);
}

/* An allocator may call prctl or syscall while it starts up. Starting the whole shim then could
 * call back into that allocator, so only the one definition is looked up. */
INLINE long pass_on(enum hook_id hook, const struct system_call *call) {
    if (unlikely(!next_definitions[hook])) hook_find_next(hook);
    const long *given = call->arguments;
    if (hook == HOOK_prctl)
        return NEXT(prctl)((int)given[0], given[1], given[2], given[3], given[4]);
    return NEXT(syscall)(call->number, given[0], given[1], given[2], given[3], given[4], given[5]);
}

COLD static long install(const struct request *request) {
    int saved = errno;
    shim_records();
    session_prepare();
    const struct sock_fprog strict = {LENGTH(kills_always), (struct sock_filter *)kills_always};
    const struct sock_fprog *program = request->is_strict ? &strict : request->program;
    if (!request->is_strict && !is_whole(program)) return pass_on(request->hook, request->call);
    prepare_for(program);
    char *preloads = marked_preloads(program);
    /* Every event is stamped with the time. Strict mode on x86-64 also disables the instruction
     * that reads the processor's clock. */
    bool stops = request->is_strict || (clock_needs_kernel && !allows(program, SYS_clock_gettime));
    if (!allows(program, SYS_getcpu)) store_relaxed(&clock_omits_cpu, true);
    bool has_stopped = stops && session_stop();
    struct guarded_filter *filter = guard_add(program->filter, program->len);
    if (request->flags & SECCOMP_FILTER_FLAG_TSYNC) guard_wait_for_other_threads();

    errno = saved;
    /* A positive result is a descriptor, or the id of a thread that could not
     * be given the filter. Taking both for success is safe. */
    long result = pass_on(request->hook, request->call);
    bool is_installed = result >= 0;
    saved = errno;
    guard_settle(filter, is_installed);
    if (has_stopped && !is_installed) session_undo_stop();
    if (preloads && is_installed) replace_preloads(preloads);
    if (preloads && !is_installed) NEXT(free)(preloads);
    errno = saved;
    return result;
}

COLD static long maybe_install(enum hook_id hook, struct system_call call) {
    const long *given = call.arguments;
    struct request request = {.hook = hook, .call = &call, .program = (const void *)given[2]};
    bool is_filter;
    if (call.number == SYS_prctl) {
        is_filter = given[1] == SECCOMP_MODE_FILTER;
        request.is_strict = given[1] == SECCOMP_MODE_STRICT;
    } else {
        request.flags = (unsigned)given[1];
        is_filter = (unsigned)given[0] == SECCOMP_SET_MODE_FILTER;
        request.is_strict =
            (unsigned)given[0] == SECCOMP_SET_MODE_STRICT && !request.flags && !given[2];
    }
    return is_filter || request.is_strict ? install(&request) : pass_on(hook, &call);
}

INLINE long handle(enum hook_id hook, struct system_call call) {
    if (unlikely(call.number == SYS_seccomp ||
                 (call.number == SYS_prctl && (int)call.arguments[0] == PR_SET_SECCOMP)))
        return maybe_install(hook, call);
    return pass_on(hook, &call);
}

/* Like libc, both hooks read as many arguments as there can be, however many the caller gave. */
HOOK(int, prctl, (int option, ...)) {
    struct system_call call = {SYS_prctl, {option}};
    va_list rest;
    va_start(rest, option);
    for (int i = 1; i < 5; i++) call.arguments[i] = va_arg(rest, long);
    va_end(rest);
    return (int)handle(HOOK_prctl, call);
}

HOOK(long, syscall, (long number, ...)) {
    struct system_call call = {.number = number};
    va_list rest;
    va_start(rest, number);
    for (size_t i = 0; i < LENGTH(call.arguments); i++) call.arguments[i] = va_arg(rest, long);
    va_end(rest);
    if (unlikely(!load_relaxed(&guard_next_syscall))) {
        /* This call may still be the agent's own. */
        if (!NEXT(syscall)) hook_find_next(HOOK_syscall);
        store_relaxed(&guard_next_syscall, NEXT(syscall));
    } else if (unlikely(is_mapping_call(number))) {
        return mappings_system_call(&call, &CALLER_OF("syscall"));
    }
    return handle(HOOK_syscall, call);
}
