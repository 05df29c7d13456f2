/* Turns a SIGBUS inside `guarded` into a jump back out of it. Any other SIGBUS stays fatal. */
#include "guard.h"

#include <setjmp.h>
#include <signal.h>
#include <stddef.h>

/* Where to jump to, or NULL outside `guarded`. It uses the initial-exec model, because the first
 * access to dynamic thread-local storage may call malloc, which a signal handler must not. */
static _Thread_local sigjmp_buf *volatile escape __attribute__((tls_model("initial-exec")));

static void on_bus_error(int number) {
    if (escape) siglongjmp(*escape, 1);
    signal(number, SIG_DFL);
    raise(number);
}

void guard_install(void) {
    /* SA_NODEFER leaves SIGBUS unblocked in the handler. The jump then has no signal mask to
     * restore, which saves `guarded` a system call. */
    struct sigaction action = {.sa_handler = on_bus_error, .sa_flags = SA_NODEFER};
    sigaction(SIGBUS, &action, NULL);
}

bool guarded(void (*action)(void *), void *argument) {
    sigjmp_buf here;
    if (sigsetjmp(here, 0)) {
        escape = NULL;
        return false;
    }
    escape = &here;
    action(argument);
    escape = NULL;
    return true;
}
