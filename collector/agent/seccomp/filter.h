/* Works out what a seccomp filter would do with a system call, without making the call.
 *
 * A filter is a small program in classic BPF. The kernel runs it on each call's number and
 * arguments, and its result says whether the call goes ahead, fails, or kills the process. This
 * runs the same program in the agent. */
#pragma once

#include <linux/filter.h>

#include "../base.h"

struct system_call {
    long number, arguments[6];
};

/* From best to worst. */
enum filter_verdict { FILTER_ALLOWS, FILTER_REFUSES, FILTER_MAY_KILL };

/* The program need not be valid. Whatever cannot be worked out gives FILTER_MAY_KILL. */
enum filter_verdict filter_verdict(const struct sock_filter *code, size_t length,
                                   const struct system_call *call);
