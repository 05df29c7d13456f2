/* Counts the processes that had events but got no segment, so that they are never taken as clean.
 *
 * Such a process may have no room in /dev/shm, or no way to open a file: it may be in a chroot, or
 * out of descriptors. So each user has one small file of counts, which the agent maps at its start.
 * A forked child inherits that mapping, and can add to a count without any system call.
 * collector/reading/unobserved.py reads the files. */
#pragma once

#include "../../layout.h"

/* Maps the file of counts, and creates it if this is its user's first process. */
void unobserved_prepare(void);

/* Unmaps the file, since the next attachment may be in another namespace. No other thread may be
 * inside the agent. */
void unobserved_release(void);

void unobserved_count(enum unobserved_cause cause);
