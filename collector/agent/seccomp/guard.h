/* Keeps the agent from making a system call that the program's own seccomp filter forbids.
 *
 * A program that confines itself allows the calls that it knows it makes, and the kernel kills it
 * for any other, such as one of the agent's. So the shim hands each filter to this guard just
 * before the program installs it. Every call of the agent goes through raw_syscall, which runs the
 * filters first, and returns -EPERM in place of a call that one of them does not allow.
 *
 * A filter may cover only one thread, but the guard applies it to all. A forked child inherits the
 * guard's copies, as it inherits the filters. */
#pragma once

#include "filter.h"

struct guarded_filter;

/* The definition of `syscall` that follows the agent's hook, once that hook has been called. The
 * agent then calls it directly, so the hook can take every call for the program's. */
SHARED _Atomic(long (*)(long, ...)) guard_next_syscall;

/* Obeys a copy of this filter from now on. If there is no memory for the copy, the agent makes no
 * more calls at all. The result is for guard_settle. */
struct guarded_filter *guard_add(const struct sock_filter *code, size_t length);

/* Says whether the kernel has accepted the filter. If not, the guard forgets it. */
void guard_settle(struct guarded_filter *filter, bool is_installed);

/* Waits briefly for other threads' calls that passed the guard before the newest filter was added.
 * The caller is about to install that filter in every thread at once. */
void guard_wait_for_other_threads(void);

/* For map_private, when it has nothing to give. Tells the report if a filter is the cause. */
void guard_note_lack_of_memory(void);

/* The threads whose calls were under way at the fork do not exist in the child. */
void guard_after_fork(void);

/* The agent in a program that was started by exec has no copy of the filters that it inherits.
 * The agent before it leaves one of these marks at the end of LD_PRELOAD instead, if a filter may
 * kill for one of our calls. To the loader, blanks and colons are only separators. */
#define MARK_MAY_ONLY_COUNT " : : : :"    /* the calls that count an unobserved process are safe */
#define MARK_MAY_DO_NOTHING " : : : ::::" /* not even those are */

enum inherited_filter { INHERITED_NOTHING = 1, INHERITED_MAY_ONLY_COUNT, INHERITED_MAY_DO_NOTHING };
enum inherited_filter guard_inherited_filter(void);

/* The agent's calls, in groups by what they are needed for. */
enum call_group { CALLS_TO_COUNT = 1, CALLS_TO_GROW = 2, OTHER_CALLS = 4, ALL_CALLS = 7 };

/* The filter's worst verdict on any call of these groups, made with its usual arguments. */
enum filter_verdict guard_worst_verdict(const struct sock_filter *code, size_t length,
                                        unsigned groups);
