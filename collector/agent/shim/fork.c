/* The hook of fork, which only `attach` puts in place.
 *
 * A preloaded agent registers its fork handlers with pthread_atfork. A borrowed thread must not do
 * that: before glibc 2.36, the call waits for any thread that is running fork handlers, and those
 * may be waiting for a mutex that the borrowed thread holds. */
#include <unistd.h>

#include "shim.h"

pid_t hook_fork(void);

pid_t hook_fork(void) {
    session_before_fork();
    pid_t child = NEXT(fork)();
    if (!child) session_in_forked_child();
    return child;
}
