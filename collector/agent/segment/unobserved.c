#include "unobserved.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "shm_folder.h"

static _Atomic(struct unobserved_counts *) counts;

static long open_or_create(const char *path) {
    const int flags = O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
    long file = sys(openat, AT_FDCWD, path, flags);
    /* Only `run` would remove a file in its private namespace, and `run` may be over. */
    if (file != -ENOENT ||
        (settings.max_wait_ns == WAIT_FOREVER && shm_daemon_presence() == ABSENT))
        return file;
    file = sys(openat, AT_FDCWD, path, flags | O_CREAT, 0600);
    if (file >= 0) sys(fchmod, file, 0600); /* whatever the umask */
    return file;
}

/* Growing a file past RLIMIT_FSIZE would kill the target with SIGXFSZ. */
static bool give_size(long file) {
    struct rlimit limit;
    return sys(prlimit64, 0, RLIMIT_FSIZE, NULL, &limit) == 0 &&
           limit.rlim_cur >= settings.page_size && sys(ftruncate, file, settings.page_size) == 0;
}

static struct unobserved_counts *map_counts(long file, long user) {
    struct stat status;
    /* The mapping keeps the lock, which tells a daemon not to remove the file. A file of another
     * user must not be mapped: that user could truncate it, and so kill the target with SIGBUS. */
    if (sys(flock, file, LOCK_SH | LOCK_NB) < 0 || sys(fstat, file, &status) < 0 ||
        !S_ISREG(status.st_mode) || status.st_uid != user || status.st_nlink != 1)
        return NULL;
    bool has_size = (size_t)status.st_size >= sizeof(struct unobserved_counts);
    if (!has_size && !give_size(file)) return NULL;
    void *page = mapping_or_null(
        sys(mmap, NULL, settings.page_size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
    if (!page || (has_size && status.st_blocks) || shm_back_pages(page, settings.page_size))
        return page;
    sys(munmap, page, settings.page_size);
    return NULL;
}

void unobserved_prepare(void) {
    if (load_relaxed(&counts)) return;
    long user = sys(geteuid);
    if (user < 0) return;
    char stem[32], path[SHM_PATH_SIZE];
    append_number(stpcpy(stem, "unobserved-"), (uint64_t)user, 10, 1);
    shm_path(path, stem, "");
    long file = open_or_create(path);
    if (file < 0) return;
    struct unobserved_counts *mapped = map_counts(file, user);
    if (mapped) store_relaxed(&counts, mapped);
    sys(close, file);
}

void unobserved_release(void) {
    struct unobserved_counts *mapped = atomic_exchange(&counts, NULL);
    if (mapped) sys(munmap, mapped, settings.page_size);
}

void unobserved_count(enum unobserved_cause cause) {
    unobserved_prepare();
    struct unobserved_counts *mapped = load_relaxed(&counts);
    if (mapped) add_relaxed(&mapped->processes[cause], 1);
}
