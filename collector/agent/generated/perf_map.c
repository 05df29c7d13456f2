#include "perf_map.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "../clock.h"
#include "perf_map_line.h"

enum {
    /* A look costs a system call, so looks are rationed: a burst of them, and then one in each
     * interval. Code has to lie unused for a while before its memory is used again, so an address
     * that was on no stack for a whole period gets a look from a second, larger ration. */
    LOOKS_IN_A_BURST = 256,
    INTERVAL_NS = 250 * 1000,
    INTERVAL_AFTER_REST_NS = 20 * 1000,
    PERIOD_NS = 4 * 1000 * 1000,
    /* Reading more than this would hold up the thread for milliseconds. */
    MOST_NEW_BYTES = 1 << 20,
    PIECE_BYTES = 512, /* it lies on the thread's stack, which may be small */
    BUCKETS = 4096,
    BYTES_PER_BUCKET = 256,
    PATH_BYTES = 32,
};

static _Atomic(struct mapped_address *) buckets[BUCKETS];
static _Atomic bool is_watching;
/* When each ration will be full again. */
static _Atomic uint64_t refilled_at, refilled_after_rest_at;
/* Of the latest call of perf_map_look: its period, and whether it had to go without a look. */
static _Atomic uint32_t period;
static _Atomic bool was_refused;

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

static bool look_within_ration(_Atomic uint64_t *refilled, uint64_t interval, uint64_t now) {
    struct session *session = session_if_started();
    uint64_t at = load_relaxed(refilled);
    if (!session || at > now + LOOKS_IN_A_BURST * interval) return false;
    store_relaxed(refilled, (at > now ? at : now) + interval);
    perf_map_catch_up(session);
    return true;
}

/* Here and below, a word is written only when it changes, since all threads read it. */
void perf_map_look(void) {
    uint64_t now = clock_ns(CLOCK_MONOTONIC);
    uint32_t present = (uint32_t)(now / PERIOD_NS);
    bool is_refused = !look_within_ration(&refilled_at, INTERVAL_NS, now);
    if (load_relaxed(&period) != present) store_relaxed(&period, present);
    if (load_relaxed(&was_refused) != is_refused) store_relaxed(&was_refused, is_refused);
}

bool perf_map_still_has(struct mapped_address *mapped) {
    uint32_t present = load_relaxed(&period), used_at = load_relaxed(&mapped->used_at);
    if (used_at != present) {
        store_relaxed(&mapped->used_at, present);
        if (present - used_at > 1 && load_relaxed(&was_refused))
            look_within_ration(&refilled_after_rest_at, INTERVAL_AFTER_REST_NS,
                               clock_ns(CLOCK_MONOTONIC));
    }
    return !load_relaxed(&mapped->is_replaced);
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
