/* Keeps signals from changing how a process ends while it is held at its exit.
 *
 * Without the hold, the process would be gone microseconds after its destructors. With it, a timer
 * has time to expire, and a background thread has time to use a destroyed object and crash. Either
 * would replace the exit status, and lose the output that exit has yet to flush. */
#pragma once

/* From now on, a thread that gets a signal sleeps in place of handling it. The caller is the
 * exiting thread, and has blocked every signal. */
void late_signals_catch(void);

/* Gives the program its signals back, for the rest of exit. The exiting thread must unblock its
 * signals first, so that those which are pending are dropped. */
void late_signals_release(void);
