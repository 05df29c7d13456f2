#include "shm_folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "../arena.h"

#define SHM_FOLDER "/dev/shm"
/* Trimming waits until there are more than a few too many, since it costs a start several system
 * calls for each segment. */
enum { KEPT_SEGMENTS = 32, MOST_UNTRIMMED = 40, KEPT_BYTES = 16 << 20, STAT_BLOCK = 512 };

void shm_path(char path[SHM_PATH_SIZE], const char *stem, const char *suffix) {
    char *end = stpcpy(stpcpy(path, SHM_FOLDER "/"), settings.namespace);
    strcpy(stpcpy(stpcpy(end, "."), stem), suffix);
}

/* Owners hold an exclusive lock on their file for as long as they live. */
static enum presence owner_presence(long folder, const char *name) {
    long file = sys(openat, folder, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (file < 0) return file == -ENOENT ? ABSENT : UNKNOWN;
    long locked = sys(flock, file, LOCK_SH | LOCK_NB);
    /* Closing alone would not unlock if another thread has just forked. */
    if (locked == 0) sys(flock, file, LOCK_UN);
    sys(close, file);
    return locked == 0 ? ABSENT : locked == -EWOULDBLOCK ? PRESENT : UNKNOWN;
}

enum presence shm_daemon_presence(void) {
    char path[SHM_PATH_SIZE];
    shm_path(path, "daemon", "");
    return owner_presence(AT_FDCWD, path);
}

bool shm_has_spare(size_t bytes) {
    struct statfs space;
    if (sys(statfs, SHM_FOLDER, &space) < 0 || space.f_blocks == 0) return true;
    return space.f_bavail >= space.f_blocks / 2 + bytes / (size_t)space.f_bsize;
}

static bool is_our_segment(const char *name) {
    size_t length = strlen(settings.namespace);
    if (strncmp(name, settings.namespace, length) != 0 || name[length] != '.') return false;
    const char *stem = name + length + 1;
    return strcmp(stem + strspn(stem, "0123456789abcdef-"), ".seg") == 0;
}

struct trim {
    _Alignas(struct dirent64) char listing[4096];
    struct ended {
        char name[SHM_PATH_SIZE];
        uint64_t created_ns, bytes;
    } kept[KEPT_SEGMENTS + 1];
    size_t count, bytes;
};

static void remove_oldest(struct trim *trim, long folder) {
    struct ended *oldest = trim->kept;
    for (size_t i = 1; i < trim->count; i++)
        if (trim->kept[i].created_ns < oldest->created_ns) oldest = &trim->kept[i];
    sys(unlinkat, folder, oldest->name, 0);
    trim->bytes -= oldest->bytes;
    *oldest = trim->kept[--trim->count];
}

static void consider(struct trim *trim, long folder, const char *name) {
    struct stat file;
    if (strlen(name) >= SHM_PATH_SIZE || owner_presence(folder, name) != ABSENT ||
        sys(newfstatat, folder, name, &file, AT_SYMLINK_NOFOLLOW) < 0)
        return;
    struct ended *ended = &trim->kept[trim->count++];
    strcpy(ended->name, name);
    ended->created_ns = (uint64_t)file.st_ctim.tv_sec * 1000000000 + (uint64_t)file.st_ctim.tv_nsec;
    ended->bytes = (uint64_t)file.st_blocks * STAT_BLOCK;
    trim->bytes += ended->bytes;
    while (trim->count > KEPT_SEGMENTS || trim->bytes > KEPT_BYTES) remove_oldest(trim, folder);
}

/* Returns how many there are. `visit` may be NULL. */
static size_t each_segment(struct trim *trim, void (*visit)(struct trim *, long, const char *)) {
    long folder = sys(openat, AT_FDCWD, SHM_FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) return 0;
    size_t count = 0;
    for (long size; (size = sys(getdents64, folder, trim->listing, sizeof trim->listing)) > 0;)
        for (long offset = 0; offset < size;) {
            struct dirent64 *entry = (struct dirent64 *)(trim->listing + offset);
            offset += entry->d_reclen;
            if (!is_our_segment(entry->d_name)) continue;
            count++;
            if (visit) visit(trim, folder, entry->d_name);
        }
    sys(close, folder);
    return count;
}

static bool holds_little(void) {
    struct statfs space;
    return sys(statfs, SHM_FOLDER, &space) == 0 && space.f_blocks &&
           (space.f_blocks - space.f_bfree) * (size_t)space.f_bsize <= KEPT_BYTES;
}

void shm_trim_ended(void) {
    /* Not on the stack: this may run on a small one. */
    struct trim *trim = map_private(sizeof *trim);
    if (!trim) return;
    if (!holds_little() || each_segment(trim, NULL) > MOST_UNTRIMMED) each_segment(trim, consider);
    unmap_private(trim, sizeof *trim);
}
