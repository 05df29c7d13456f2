#include "draft_file.h"

#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "../arena.h"
#include "../clock.h"

enum { MOST_LINKS = 16 };

/* Replaces the last part of `path` by `name`. False if that is too long. */
static bool rename_in_folder(char path[MAX_PATH], const char *name) {
    char *slash = name[0] == '/' ? NULL : strrchr(path, '/'), *start = slash ? slash + 1 : path;
    return (size_t)(start - path) + strlen(name) < MAX_PATH && strcpy(start, name);
}

/* Follows symbolic links to the file that open would write, and reads its mode if it exists.
 * Returns false for a pipe or a device, which a rename must not replace. */
static bool find_destination(struct draft_file *draft, struct stat *existing) {
    for (int links = 0; links < MOST_LINKS; links++) {
        long length = sys(readlinkat, AT_FDCWD, draft->destination, draft->buffer, MAX_PATH);
        if (length < 0)
            return sys(newfstatat, AT_FDCWD, draft->destination, existing, 0) < 0 ||
                   S_ISREG(existing->st_mode);
        draft->buffer[length] = '\0';
        if (!rename_in_folder(draft->destination, draft->buffer)) break;
    }
    return false;
}

static bool create(struct draft_file *draft) {
    struct stat existing = {0};
    char name[32];
    append_number(stpcpy(name, ".itt-"), hash_word(clock_ns(CLOCK_REALTIME), (uint64_t)sys(gettid)),
                  16, 16);
    if (!find_destination(draft, &existing) ||
        !rename_in_folder(strcpy(draft->path, draft->destination), name))
        return false;
    unsigned mode = existing.st_mode ? existing.st_mode & 0777 : 0666;
    draft->descriptor =
        sys(openat, AT_FDCWD, draft->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (draft->descriptor >= 0 && existing.st_mode) sys(fchmod, draft->descriptor, mode);
    return draft->descriptor >= 0;
}

struct draft_file *draft_open(const char *path) {
    struct rlimit limit;
    if (strlen(path) >= MAX_PATH || sys(prlimit64, 0, RLIMIT_FSIZE, NULL, &limit) < 0) return NULL;
    struct draft_file *draft = map_private(sizeof *draft);
    if (!draft) return NULL;
    draft->room = limit.rlim_cur;
    strcpy(draft->destination, path);
    if (create(draft)) return draft;
    unmap_private(draft, sizeof *draft);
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

bool draft_finish(struct draft_file *draft) {
    flush(draft);
    bool whole = sys(close, draft->descriptor) == 0 && !draft->failed &&
                 sys(renameat2, AT_FDCWD, draft->path, AT_FDCWD, draft->destination, 0) == 0;
    if (!whole) sys(unlinkat, AT_FDCWD, draft->path, 0);
    unmap_private(draft, sizeof *draft);
    return whole;
}
