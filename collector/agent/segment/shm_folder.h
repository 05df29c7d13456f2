/* The agent's view of /dev/shm: the names in it, who is alive, and how much room is left.
 * collector/namespace.py is the daemon's side of the same names. */
#pragma once

#include "../settings.h"

enum { SHM_PATH_SIZE = MAX_NAMESPACE + 64 };
enum presence { ABSENT, PRESENT, UNKNOWN };

/* Writes "/dev/shm/NAMESPACE.STEM" followed by the suffix. */
void shm_path(char path[SHM_PATH_SIZE], const char *stem, const char *suffix);

enum presence shm_daemon_presence(void);

/* Whether `bytes` more would leave half of the file system free for others. */
bool shm_has_spare(size_t bytes);

/* With no daemon to remove them, deletes the oldest segments of ended processes past a budget. */
void shm_trim_ended(void);
