#include "late_signals.h"

#include <linux/futex.h>
#include <signal.h>

#include "../base.h"

enum {
    NAP_NS = 50 * 1000 * 1000,
    /* A sleeping thread may hold a lock that exit needs, so it goes on if the process lasts. */
    NAPS_AFTER_RELEASE = 20,
};

/* The kernel's own form of a signal's action, which can be saved and put back unchanged. */
static struct kernel_action {
    void (*handler)(int);
    uint64_t rest[3];
} saved_actions[NSIG];

static _Atomic bool is_caught[NSIG], is_held;
static _Atomic long held_process, exiting_thread;

static void restore(int number) {
    /* Pairs with the store in late_signals_catch: the action has been saved. */
    if (atomic_exchange(&is_caught[number], false))
        sys(rt_sigaction, number, &saved_actions[number], NULL, sizeof(uint64_t));
}

static void nap(void) {
    sys(futex, &(int){0}, FUTEX_WAIT, 0, &(struct timespec){.tv_nsec = NAP_NS});
}

/* Returning drops a signal that was sent, and repeats a fault. */
static void on_late_signal(int number) {
    /* Another thread may have forked, and its child has inherited this handler. */
    if (sys(getpid) != held_process) {
        restore(number);
        sys(tgkill, sys(getpid), sys(gettid), number);
        return;
    }
    if (sys(gettid) != exiting_thread) {
        while (is_held) nap();
        for (int naps = 0; naps < NAPS_AFTER_RELEASE; naps++) nap();
    }
    if (!is_held) restore(number);
}

/* Whether a signal with this action can end the process, or run the program's code. */
static bool has_effect(int number, void (*handler)(int)) {
    switch (number) {
    case SIGCHLD:
    case SIGCONT:
    case SIGTSTP:
    case SIGTTIN:
    case SIGTTOU:
    case SIGURG:
    case SIGWINCH: return handler != SIG_IGN && handler != SIG_DFL;
    default: return handler != SIG_IGN;
    }
}

static bool is_crash(int number) {
    return number == SIGSEGV || number == SIGBUS || number == SIGILL || number == SIGFPE ||
           number == SIGABRT;
}

void late_signals_catch(void) {
    held_process = sys(getpid);
    exiting_thread = sys(gettid);
    is_held = true;
    /* Go's threads have no room for a signal on their usual stacks. */
    struct sigaction ours = {.sa_handler = on_late_signal, .sa_flags = SA_ONSTACK | SA_RESTART};
    sigfillset(&ours.sa_mask);
    if (held_process < 0 || exiting_thread < 0 || !sys_is_allowed(rt_sigreturn)) return;
    int saved = errno;
    for (int number = 1; number < NSIG; number++) {
        struct kernel_action *action = &saved_actions[number];
        if (sys(rt_sigaction, number, NULL, action, sizeof(uint64_t)) < 0 ||
            !has_effect(number, action->handler) ||
            !sys_is_allowed(rt_sigaction, number, &ours, NULL, sizeof(uint64_t)))
            continue;
        is_caught[number] = true;
        /* libc's wrapper adds the code that returns from a handler, and spares its own signals. */
        if (sigaction(number, &ours, NULL) < 0) is_caught[number] = false;
    }
    errno = saved;
}

void late_signals_release(void) {
    is_held = false;
    /* The scan has only just let the other threads go, so their crashes may be yet to come. */
    for (int number = 1; number < NSIG; number++)
        if (!is_crash(number)) restore(number);
}
