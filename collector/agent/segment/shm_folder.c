#include "shm_folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "../address_space.h"
#include "unobserved.h"

#define SHM_FOLDER "/dev/shm"

/* While no daemon runs, ended processes' segments are kept for one that may come. They are trimmed
 * to KEPT_SEGMENTS only once there are more than MOST_UNTRIMMED, since trimming costs a starting
 * process several system calls for each. */
enum { KEPT_SEGMENTS = 32, MOST_UNTRIMMED = 40, MOST_KEPT_BYTES = 16 << 20, STAT_BLOCK = 512 };

/* Each margin of `enum shm_purpose` is a part of the size of /dev/shm, or of this if that is less.
 */
enum { LARGEST_BASE_OF_MARGINS = 1 << 30 };
static const unsigned margin_divisors[] = {
    [FOR_FIGURES] = 64, [FOR_NEW_SEGMENT] = 32, [FOR_SPEED] = 8};

void shm_path(char path[SHM_PATH_SIZE], const char *stem, const char *suffix) {
    char *end = stpcpy(stpcpy(path, SHM_FOLDER "/"), settings.namespace);
    strcpy(stpcpy(stpcpy(end, "."), stem), suffix);
}

/* A daemon and a target each hold an exclusive lock on their own file for as long as they live. */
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

static uint64_t least(uint64_t a, uint64_t b) { return a < b ? a : b; }

/* A tmpfs that is mounted with size=0 or nr_inodes=0 has no such limit, and reports 0 free of 0. */
bool shm_measure(enum shm_purpose purpose, struct shm_room *room) {
    struct statfs space;
    if (sys(statfs, SHM_FOLDER, &space) < 0) return false;
    uint64_t size = space.f_blocks * (uint64_t)space.f_bsize,
             free_bytes = space.f_bavail * (uint64_t)space.f_bsize,
             kept_free = size / 2 + least(size, LARGEST_BASE_OF_MARGINS) / margin_divisors[purpose];
    *room = (struct shm_room){
        .file_system =
            hash_bytes(hash_word(0, (uint64_t)space.f_type), &space.f_fsid, sizeof space.f_fsid),
        .spare_bytes = size ? free_bytes - least(free_bytes, kept_free) : UINT64_MAX,
        .has_spare_inodes = !space.f_files || space.f_ffree > space.f_files / 2,
    };
    return true;
}

bool shm_back_pages(char *start, size_t size) {
    long result = settings.portable ? -EINVAL : sys(madvise, start, size, MADV_POPULATE_WRITE);
    if (result != -EINVAL && result != -EPERM) return result == 0;
    /* The kernel is older than 5.14, or a filter forbids the call. When the kernel reads a tmpfs
     * page on our behalf, it also allocates the page or returns an error. */
    for (size_t offset = 0; offset < size; offset += settings.page_size)
        if (!is_readable(start + offset)) return false;
    return true;
}

static bool is_our_segment(const char *name) {
    size_t length = strlen(settings.namespace);
    if (strncmp(name, settings.namespace, length) != 0 || name[length] != '.') return false;
    const char *stem = name + length + 1;
    return strcmp(stem + strspn(stem, "0123456789abcdef-"), ".seg") == 0;
}

/* The state of one pass over the folder. It is mapped, since the thread's stack may be small. */
struct survey {
    _Alignas(struct dirent64) char listing[4096];
    /* The newest of the ended segments that were met so far. */
    struct ended {
        char name[SHM_PATH_SIZE];
        uint64_t created_ns, bytes;
    } kept[KEPT_SEGMENTS + 1];
    size_t count, bytes, most_bytes;
};

static void remove_oldest(struct survey *survey, long folder) {
    struct ended *oldest = survey->kept;
    for (size_t i = 1; i < survey->count; i++)
        if (survey->kept[i].created_ns < oldest->created_ns) oldest = &survey->kept[i];
    if (sys(unlinkat, folder, oldest->name, 0) == 0) unobserved_count(UNOBSERVED_REMOVED);
    survey->bytes -= oldest->bytes;
    *oldest = survey->kept[--survey->count];
}

static void keep_or_remove(struct survey *survey, long folder, const char *name) {
    struct stat file;
    if (strlen(name) >= SHM_PATH_SIZE || owner_presence(folder, name) != ABSENT ||
        sys(newfstatat, folder, name, &file, AT_SYMLINK_NOFOLLOW) < 0)
        return;
    struct ended *ended = &survey->kept[survey->count++];
    strcpy(ended->name, name);
    ended->created_ns = (uint64_t)file.st_ctim.tv_sec * 1000000000 + (uint64_t)file.st_ctim.tv_nsec;
    ended->bytes = (uint64_t)file.st_blocks * STAT_BLOCK;
    survey->bytes += ended->bytes;
    while (survey->count > KEPT_SEGMENTS || survey->bytes > survey->most_bytes)
        remove_oldest(survey, folder);
}

static void look_for_ended(struct survey *survey, long folder, const char *name) {
    if (!survey->count && owner_presence(folder, name) == ABSENT) survey->count = 1;
}

/* Calls `visit`, which may be NULL, for each segment of the namespace. Returns how many there are.
 */
static size_t each_segment(struct survey *survey,
                           void (*visit)(struct survey *, long folder, const char *name)) {
    long folder = sys(openat, AT_FDCWD, SHM_FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) return 0;
    size_t count = 0;
    long size;
    while ((size = sys(getdents64, folder, survey->listing, sizeof survey->listing)) > 0)
        for (long offset = 0; offset < size;) {
            struct dirent64 *entry = (struct dirent64 *)(survey->listing + offset);
            offset += entry->d_reclen;
            if (!is_our_segment(entry->d_name)) continue;
            count++;
            if (visit) visit(survey, folder, entry->d_name);
        }
    sys(close, folder);
    return count;
}

void shm_trim_ended(void) {
    struct statfs space;
    struct survey *survey =
        sys(statfs, SHM_FOLDER, &space) == 0 ? map_private(sizeof *survey) : NULL;
    if (!survey) return;
    /* In a small /dev/shm, ended processes must leave room for the running ones. */
    uint64_t size = space.f_blocks * (uint64_t)space.f_bsize;
    survey->most_bytes = size ? least(size / 4, MOST_KEPT_BYTES) : MOST_KEPT_BYTES;
    bool holds_little =
        size && size - space.f_bfree * (uint64_t)space.f_bsize <= survey->most_bytes;
    if (!holds_little || each_segment(survey, NULL) > MOST_UNTRIMMED)
        each_segment(survey, keep_or_remove);
    unmap_private(survey, sizeof *survey);
}

bool shm_has_ended_segment(void) {
    struct survey *survey = map_private(sizeof *survey);
    if (!survey) return false;
    each_segment(survey, look_for_ended);
    bool found = survey->count;
    unmap_private(survey, sizeof *survey);
    return found;
}
