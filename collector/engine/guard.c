#include "guard.h"

#include <setjmp.h>
#include <signal.h>
#include <stddef.h>

/* Initial-exec, because dynamic TLS may allocate inside the handler. */
static _Thread_local sigjmp_buf *volatile escape __attribute__((tls_model("initial-exec")));

static void on_bus_error(int number) {
    if (escape) siglongjmp(*escape, 1);
    signal(number, SIG_DFL);
    raise(number);
}

void guard_install(void) {
    /* SA_NODEFER keeps the signal unblocked after the jump, which then need not restore a mask. */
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
