/* The agent's view of /dev/shm: the names in it, which processes are alive, and how much room is
 * left. collector/namespace.py is the daemon's side of the same names.
 *
 * The target and other programs need /dev/shm too, and a program that touches its shared memory
 * while the file system is full dies of SIGBUS. So the agent leaves half of it free. */
#pragma once

#include "../settings.h"

enum { SHM_PATH_SIZE = MAX_NAMESPACE + 64 };
enum presence { ABSENT, PRESENT, UNKNOWN };

/* Writes "/dev/shm/NAMESPACE.STEM" followed by the suffix. */
void shm_path(char path[SHM_PATH_SIZE], const char *stem, const char *suffix);

/* Whether a daemon serves the namespace. */
enum presence shm_daemon_presence(void);

/* What room is wanted for. Each purpose leaves a margin above the free half, for the purposes
 * before it. The first margin is for the processes that find the same room at the same moment. */
enum shm_purpose {
    FOR_FIGURES,     /* a table grows */
    FOR_NEW_SEGMENT, /* a process starts to be observed */
    FOR_SPEED,       /* a lane grows, or something is reserved that may never be used */
};

struct shm_room {
    uint64_t file_system; /* tells one /dev/shm from another, as after a chroot */
    uint64_t spare_bytes; /* that may be taken for the purpose */
    bool has_spare_inodes;
};

/* Returns false if the kernel does not tell. */
bool shm_measure(enum shm_purpose purpose, struct shm_room *room);

/* Makes the kernel allocate the pages of a shared mapping now. In a full /dev/shm this returns
 * false, where a first write to them would raise SIGBUS. */
bool shm_back_pages(char *start, size_t size);

/* For when no daemon runs to remove them: deletes all but the newest segments of ended processes.
 */
void shm_trim_ended(void);

/* Whether an ended process's segment is there, which a daemon will soon read and remove. */
bool shm_has_ended_segment(void);
