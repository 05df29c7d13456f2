/* A file that appears whole or not at all: it is written under another name, and then renamed. */
#pragma once

#include "../settings.h"

struct draft_file {
    long descriptor;
    bool failed;
    uint64_t room; /* what RLIMIT_FSIZE still allows; past that the kernel would kill the target */
    size_t buffered;
    char path[MAX_PATH], destination[MAX_PATH];
    char buffer[64 << 10];
};

/* NULL if it cannot be made. */
struct draft_file *draft_open(const char *path);

/* For pieces no larger than the buffer. */
void draft_write(struct draft_file *draft, const void *bytes, size_t size);

/* Frees the draft. False, with nothing left behind, if any step failed. */
bool draft_finish(struct draft_file *draft);
