/* A file that appears whole or not at all: it is written under another name, and then renamed. */
#pragma once

#include "../settings.h"

struct draft_file {
    long descriptor;
    bool failed;
    uint64_t room; /* bytes that RLIMIT_FSIZE still allows; one more would kill the target */
    size_t buffered;
    char path[MAX_PATH], destination[MAX_PATH];
    char buffer[64 << 10];
};

/* Starts a file that will replace `path`. NULL if it cannot be made. */
struct draft_file *draft_open(const char *path);

/* `size` must not exceed the buffer's. A failure is reported by draft_finish. */
void draft_write(struct draft_file *draft, const void *bytes, size_t size);

/* Puts the file in place, and frees the draft. If any step failed, it returns false and leaves no
 * file behind. */
bool draft_finish(struct draft_file *draft);
