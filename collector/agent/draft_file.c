#include "draft_file.h"

#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>

#include "arena.h"
#include "clock.h"

struct draft_file *draft_open(const char *path) {
    struct rlimit limit;
    if (strlen(path) >= MAX_PATH || sys(prlimit64, 0, RLIMIT_FSIZE, NULL, &limit) < 0) return NULL;
    struct draft_file *draft = map_private(sizeof *draft);
    if (!draft) return NULL;
    const char *slash = strrchr(path, '/');
    char *name = mempcpy(draft->path, path, slash ? (size_t)(slash + 1 - path) : 0);
    uint64_t unique = hash_word(clock_ns(CLOCK_REALTIME), (uint64_t)sys(gettid));
    append_number(stpcpy(name, ".itt-"), unique, 16, 16);
    draft->room = limit.rlim_cur;
    draft->descriptor =
        sys(openat, AT_FDCWD, draft->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (draft->descriptor >= 0) return draft;
    sys(munmap, draft, sizeof *draft);
    return NULL;
}

static void flush(struct draft_file *draft) {
    draft->failed |= __builtin_sub_overflow(draft->room, draft->buffered, &draft->room);
    for (size_t done = 0; done < draft->buffered && !draft->failed;) {
        long written = sys(write, draft->descriptor, draft->buffer + done, draft->buffered - done);
        if (written > 0) done += (size_t)written;
        draft->failed = written <= 0 && written != -EINTR;
    }
    draft->buffered = 0;
}

void draft_write(struct draft_file *draft, const void *bytes, size_t size) {
    if (size > sizeof draft->buffer - draft->buffered) flush(draft);
    memcpy(draft->buffer + draft->buffered, bytes, size);
    draft->buffered += size;
}

bool draft_finish(struct draft_file *draft, const char *path) {
    flush(draft);
    bool whole = sys(close, draft->descriptor) == 0 && !draft->failed &&
                 sys(renameat2, AT_FDCWD, draft->path, AT_FDCWD, path, 0) == 0;
    if (!whole) sys(unlinkat, AT_FDCWD, draft->path, 0);
    sys(munmap, draft, sizeof *draft);
    return whole;
}
