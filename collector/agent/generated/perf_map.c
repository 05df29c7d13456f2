#include "perf_map.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "../clock.h"
#include "perf_map_line.h"

enum {
    /* A look costs a system call. A program that allocates fast gets one in each interval, and one
     * that allocates in bursts gets one for each allocation. */
    LOOK_INTERVAL_NS = 250 * 1000,
    LOOKS_IN_A_BURST = 256,
    /* Reading more than this would hold up the thread for milliseconds. */
    MOST_NEW_BYTES = 1 << 20,
    PIECE_BYTES = 512, /* it lies on the thread's stack, which may be small */
    BUCKETS = 4096,
    BYTES_PER_BUCKET = 256,
    PATH_BYTES = 32,
};

static _Atomic(struct mapped_address *) buckets[BUCKETS];
static _Atomic bool is_watching;
static _Atomic uint64_t next_look_ns;

/* The PID of the process in which a thread is reading the map, or 0. Other threads do not wait for
 * that one. A forked child finds its parent's PID here, and goes ahead. */
static _Atomic int reader;

/* Only the thread that has set `reader` uses this. */
static struct {
    int pid;
    uint64_t inode, size, modified_ns; /* at the last look */
    uint64_t offset;                   /* of the first line that has not been read */
} progress;

void perf_map_watch(struct mapped_address *mapped) {
    _Atomic(struct mapped_address *) *bucket =
        &buckets[mapped->address / BYTES_PER_BUCKET % BUCKETS];
    mapped->next_nearby = load_relaxed(bucket);
    /* Pairs with the acquire load in note_line. */
    while (!atomic_compare_exchange_weak(bucket, &mapped->next_nearby, mapped)) {}
    store_relaxed(&is_watching, true);
}

static void note_line(uint64_t start, uint64_t size, uint64_t hash) {
    uint64_t count = size / BYTES_PER_BUCKET + 2, first = start / BYTES_PER_BUCKET;
    for (uint64_t i = 0; i < count && i < BUCKETS; i++) {
        /* Pairs with the exchange in perf_map_watch. */
        struct mapped_address *mapped = load_acquire(&buckets[(first + i) % BUCKETS]);
        for (; mapped; mapped = mapped->next_nearby) {
            if (mapped->address - start >= size) continue;
            uint64_t earlier = atomic_exchange(&mapped->line, hash);
            if (earlier ? earlier != hash : mapped->had_map)
                store_relaxed(&mapped->is_replaced, true);
        }
    }
}

static void read_line(const char *start, const char *end) {
    struct perf_map_line line = perf_map_read_line(start, end);
    if (line.name) note_line(line.start, line.size, hash_bytes(0, start, (size_t)(end - start)));
}

/* Of a line that is longer than a piece, only the first piece counts. */
static void read_new_lines(long file) {
    char piece[PIECE_BYTES];
    bool is_inside_line = false;
    for (uint64_t offset = progress.offset; offset < progress.size;) {
        long length = sys(pread64, file, piece, sizeof piece, offset);
        if (length <= 0) return;
        const char *start = piece, *end;
        for (; (end = memchr(start, '\n', (size_t)(piece + length - start))); start = end + 1) {
            if (!is_inside_line) read_line(start, end);
            is_inside_line = false;
        }
        if (start > piece) {
            progress.offset = offset += (uint64_t)(start - piece);
        } else {
            if (length < PIECE_BYTES) return; /* the line is still being written */
            if (!is_inside_line) read_line(piece, piece + length);
            is_inside_line = true;
            offset += PIECE_BYTES;
        }
    }
}

static void follow(const char *path, int pid, const struct stat *status) {
    uint64_t size = (uint64_t)status->st_size;
    uint64_t modified_ns =
        (uint64_t)status->st_mtim.tv_sec * 1000000000 + (uint64_t)status->st_mtim.tv_nsec;
    bool is_same_file = pid == progress.pid && status->st_ino == progress.inode;
    if (is_same_file && size == progress.size && modified_ns == progress.modified_ns) return;
    bool has_grown = is_same_file && size > progress.size;
    progress =
        (typeof(progress)){pid, status->st_ino, size, modified_ns, has_grown ? progress.offset : 0};
    if (!load_relaxed(&is_watching) || size - progress.offset > MOST_NEW_BYTES) {
        /* Any address may be among the lines that are skipped. */
        if (has_grown) note_line(0, UINT64_MAX, hash_word(0, size));
        progress.offset = size;
        return;
    }
    /* Any user can put a file there. */
    if (status->st_uid && status->st_uid != sys(geteuid)) return;
    long file = sys(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (file < 0) return;
    read_new_lines(file);
    sys(close, file);
}

static bool find_map(int pid, char path[PATH_BYTES], struct stat *status) {
    stpcpy(append_number(stpcpy(path, "/tmp/perf-"), (uint64_t)pid, 10, 1), ".map");
    return sys(newfstatat, AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW) == 0 &&
           S_ISREG(status->st_mode) && status->st_size;
}

bool perf_map_catch_up(struct session *session) {
    char path[PATH_BYTES];
    struct stat status;
    if (!find_map(session->pid, path, &status)) return false;
    /* Pairs with the release store below, after which `progress` is this thread's. */
    if (atomic_exchange(&reader, session->pid) == session->pid) return true;
    follow(path, session->pid, &status);
    store_release(&reader, 0);
    return true;
}

void perf_map_look(struct session *session) {
    uint64_t now = clock_ns(CLOCK_MONOTONIC), next = load_relaxed(&next_look_ns);
    if (next > now + (uint64_t)LOOKS_IN_A_BURST * LOOK_INTERVAL_NS) return;
    store_relaxed(&next_look_ns, (next > now ? next : now) + LOOK_INTERVAL_NS);
    perf_map_catch_up(session);
}

uint32_t perf_map_note_place(struct session *session) {
    struct segment_header *header = session->segment.header;
    char path[PATH_BYTES];
    struct stat status;
    if (!load_relaxed(&header->tmp_inode) && sys(newfstatat, AT_FDCWD, "/tmp", &status, 0) == 0) {
        store_relaxed(&header->tmp_device, status.st_dev);
        /* Pairs with the engine's acquire loads in Reader.read_words. */
        store_release(&header->tmp_inode, status.st_ino);
    }
    if (!find_map(session->pid, path, &status)) return 0;
    return status.st_size < UINT32_MAX ? (uint32_t)status.st_size : UINT32_MAX;
}
