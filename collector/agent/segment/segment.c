#include "segment.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "../address_space.h"
#include "../clock.h"

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

enum { SMALLEST_VIEW = 16 << 10, MOST_HALVINGS = 10, REFUSALS_PER_RETRY = 1024 };

static const struct {
    uint32_t record_size, capacity;
} quotas[TABLE_COUNT] = {
    [TABLE_NAMES] = {NAME_UNIT, (4 << 20) / NAME_UNIT},
    [TABLE_HEAPS] = {sizeof(struct heap_record), MAX_HEAPS},
    [TABLE_COUNTERS] = {sizeof(struct counter_record), MAX_COUNTERS},
    [TABLE_MODULES] = {sizeof(struct module_record), 1 << 14},
    [TABLE_LOCATIONS] = {sizeof(struct location_record), 1 << 18},
    [TABLE_FRAMES] = {sizeof(struct frame_record), 1 << 21},
    [TABLE_SITES] = {sizeof(struct site_record), MAX_SITES},
    [TABLE_CELLS] = {sizeof(struct cell_record), 1 << 17},
    [TABLE_LANES] = {sizeof(struct lane_record), MAX_LANES},
    [TABLE_EVENTS] = {sizeof(struct event), 1 << 21},
    [TABLE_SAMPLES] = {sizeof(struct sample_record), MAX_SAMPLES},
    [TABLE_SPANS] = {sizeof(struct span_record), MAX_SPAN_RECORDS},
};

static bool is_in_use(enum table_id id) { return id != TABLE_SAMPLES || settings.sample_bytes; }

static size_t view_size(unsigned level) {
    return round_up(SMALLEST_VIEW, settings.page_size) << level;
}

static unsigned level_covering(uint64_t end) {
    unsigned level = 0;
    while (view_size(level) < end) level++;
    return level;
}

/* Touching a hole in a full tmpfs raises SIGBUS. Asking the kernel to do it gives an error. */
static bool reserve_pages(char *start, size_t size) {
    long result = settings.portable ? -EINVAL : sys(madvise, start, size, MADV_POPULATE_WRITE);
    if (result != -EINVAL) return result == 0;
    /* Before Linux 5.14: a read by the kernel also backs a tmpfs page, or fails. */
    for (size_t offset = 0; offset < size; offset += settings.page_size)
        if (!is_readable(start + offset)) return false;
    return true;
}

/* A child that inherited a mapping would keep the lock, and so its dead parent "alive". */
static char *map_shared(long file, uint64_t offset, size_t size) {
    char *view =
        mapping_or_null(sys(mmap, NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, offset));
    if (!view || sys(madvise, view, size, MADV_DONTFORK) == 0) return view;
    sys(munmap, view, size);
    return NULL;
}

static char *map_by_name(struct segment *segment, uint64_t offset, size_t size) {
    char path[SHM_PATH_SIZE];
    shm_path(path, segment->stem, ".seg");
    long file = sys(openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (file < 0) return NULL;
    struct stat status;
    bool is_ours = sys(fstat, file, &status) == 0 && status.st_ino == segment->inode;
    char *view = is_ours ? map_shared(file, offset, size) : NULL;
    sys(close, file);
    return view;
}

/* With an old size of 0, mremap maps the same file again, and needs neither descriptor nor name.
 * Emulators do not know that trick. */
static char *map_again(struct segment *segment, struct table *table, size_t size) {
    char *first = load_relaxed(&table->views[0]);
    /* A copy of a locked mapping would be locked too. */
    unlock_mapping(first, view_size(0));
    return mapping_or_null(sys(mremap, first, 0, size, MREMAP_MAYMOVE))
               ?: map_by_name(segment, table->offset, size);
}

static char *view_covering(struct segment *segment, struct table *table, uint64_t end) {
    unsigned level = level_covering(end);
    char *view = load_relaxed(&table->views[level]);
    if (view) return view;
    size_t size = view_size(level);
    if (load_relaxed(&segment->mapped_bytes) + size > address_space_share()) return NULL;
    char *fresh = map_again(segment, table, size);
    if (!fresh) return NULL;
    if (atomic_compare_exchange_strong(&table->views[level], &view, fresh)) {
        add_relaxed(&segment->mapped_bytes, size);
        return fresh;
    }
    sys(munmap, fresh, size);
    return view;
}

/* Backs the table up to `end`, and returns the view that covers it. Two threads may reserve the
 * same pages, which does no harm. */
static char *reserve(struct segment *segment, struct table *table, uint64_t end) {
    char *view = view_covering(segment, table, end);
    uint64_t reserved = load_relaxed(&table->reserved_bytes);
    if (!view || end <= reserved) return view;
    uint64_t wanted = round_up(end + end / 16, settings.page_size);
    uint64_t table_end =
        round_up((uint64_t)table->capacity * table->record_size, settings.page_size);
    uint64_t view_end = view_size(level_covering(end));
    if (wanted > view_end) wanted = view_end;
    if (wanted > table_end) wanted = table_end;
    if (!reserve_pages(view + reserved, wanted - reserved)) return NULL;
    raise_to(&table->reserved_bytes, wanted);
    return view;
}

/* While /dev/shm is full, a failing system call for each event would slow the target down. */
static char *reserve_or_back_off(struct segment *segment, struct table *table, uint64_t end) {
    uint32_t refusals = load_relaxed(&table->refusals_before_retry);
    if (refusals && end > load_relaxed(&table->reserved_bytes)) {
        store_relaxed(&table->refusals_before_retry, refusals - 1);
        return NULL;
    }
    char *view = reserve(segment, table, end);
    if (view) return view;
    store_relaxed(&table->refusals_before_retry, REFUSALS_PER_RETRY);
    add_relaxed(&segment->header->refused_memory, 1);
    return NULL;
}

void *table_extend(struct segment *segment, enum table_id id, uint64_t count) {
    struct table *table = &segment->tables[id];
    struct table_header *shared = &segment->header->tables[id];
    char *view = count <= table->capacity
                     ? reserve_or_back_off(segment, table, count * table->record_size)
                     : NULL;
    if (view) /* Pairs with the acquire load in the engine's published_count: the pages exist. */
        raise_to(&shared->count, count);
    else
        table_refuse(segment, id);
    return view;
}

uint32_t table_append(struct segment *segment, enum table_id id, uint32_t count, void **records) {
    struct table *table = &segment->tables[id];
    uint64_t first = load_relaxed(&table->count);
    char *view;
    do {
        if (!(view = table_extend(segment, id, first + count))) return 0;
    } while (!atomic_compare_exchange_weak(&table->count, &first, first + count));
    *records = view + first * table->record_size;
    return (uint32_t)first;
}

void *table_record(struct segment *segment, enum table_id id, uint32_t record) {
    struct table *table = &segment->tables[id];
    uint64_t offset = (uint64_t)record * table->record_size;
    return load_relaxed(&table->views[level_covering(offset + table->record_size)]) + offset;
}

uint32_t segment_add_name(struct segment *segment, const char *text, size_t limit) {
    char suffix[16] = "";
    size_t length = strlen(text);
    if (length > limit) {
        add_relaxed(&segment->header->cut_names, 1);
        suffix[0] = '~';
        char *end = append_number(suffix + 1, (uint32_t)hash_text(0, text), 16, 8);
        length = limit - (size_t)(end - suffix);
        /* Back to the start of a UTF-8 character. */
        for (int steps = 0; steps < 3 && (text[length] & 0xc0) == 0x80; steps++) length--;
    }
    size_t total = length + strlen(suffix);
    struct name_record *record;
    uint32_t units = (uint32_t)(round_up(sizeof *record + total, NAME_UNIT) / NAME_UNIT);
    uint32_t name = table_append(segment, TABLE_NAMES, units, (void **)&record);
    if (name) {
        memcpy(mempcpy(record->text, text, length), suffix, total - length);
        record->length = (uint32_t)total;
    }
    return name;
}

static uint64_t table_span(const struct table *table) {
    return round_up((uint64_t)table->capacity * table->record_size, view_size(0));
}

/* Returns the file's size, or 0 if no useful segment fits. Growing a file past RLIMIT_FSIZE
 * would kill the target with SIGXFSZ. */
static uint64_t plan_tables(struct segment *segment) {
    struct rlimit limit;
    if (sys(prlimit64, 0, RLIMIT_FSIZE, NULL, &limit) < 0) return 0;
    for (int halvings = 0; halvings <= MOST_HALVINGS; halvings++) {
        uint64_t size = settings.page_size;
        for (int id = 0; id < TABLE_COUNT; id++) {
            if (!is_in_use(id)) continue;
            struct table *table = &segment->tables[id];
            uint32_t capacity = quotas[id].capacity >> halvings;
            table->record_size = quotas[id].record_size;
            table->capacity = capacity > MAX_HEAPS ? capacity : MAX_HEAPS;
            size += table_span(table);
        }
        if (size <= limit.rlim_cur) return size;
    }
    return 0;
}

static bool map_tables(struct segment *segment, long file) {
    segment->header = (struct segment_header *)map_shared(file, 0, settings.page_size);
    if (!segment->header || !reserve_pages((char *)segment->header, settings.page_size))
        return false;
    uint64_t offset = settings.page_size;
    for (int id = 0; id < TABLE_COUNT; id++) {
        if (!is_in_use(id)) continue;
        struct table *table = &segment->tables[id];
        char *view = map_shared(file, offset, view_size(0));
        store_relaxed(&table->views[0], view);
        uint64_t set_aside = id == TABLE_HEAPS ? MALLOC_HEAP + 1 : 1;
        /* A process that is never sampled, or has no span, need not pay for a page of these. */
        bool may_stay_empty = id == TABLE_SPANS || (settings.sample_bytes &&
                                                    (id == TABLE_LOCATIONS || id == TABLE_FRAMES ||
                                                     id == TABLE_SITES || id == TABLE_SAMPLES));
        uint64_t backed = may_stay_empty ? 0 : set_aside;
        if (!view || !reserve(segment, table, backed * table->record_size)) return false;
        store_relaxed(&table->count, set_aside);
        struct table_header *shared = &segment->header->tables[id];
        shared->offset = table->offset = offset;
        shared->record_size = table->record_size;
        shared->capacity = table->capacity;
        store_relaxed(&shared->count, backed);
        offset += table_span(table);
    }
    return true;
}

static void fill_header(struct segment *segment, uint32_t pid, uint32_t flags) {
    struct segment_header *header = segment->header;
    header->magic = SEGMENT_MAGIC;
    header->version = SEGMENT_VERSION;
    header->clock = stamp_clock;
    header->sample_bytes = settings.sample_bytes;
    header->started_stamp = clock_stamp();
    header->started_unix_ns = clock_ns(CLOCK_REALTIME);
    header->pid = pid;
    header->parent_pid = (uint32_t)sys(getppid);
    header->flags = flags;
    header->program = segment_add_name(segment, settings.program, MAX_NAME);
}

bool segment_create(struct segment *segment, uint32_t flags) {
    uint64_t size = plan_tables(segment);
    if (!size) return false;
    uint32_t pid = (uint32_t)sys(getpid);
    /* PIDs repeat, over time and across PID namespaces. */
    uint64_t unique = hash_word(clock_ns(CLOCK_REALTIME), (uintptr_t)segment);
    char *end = stpcpy(append_number(segment->stem, pid, 10, 1), "-");
    append_number(end, (uint32_t)unique, 16, 8);

    char path[SHM_PATH_SIZE];
    shm_path(path, segment->stem, ".new");
    long file = sys(openat, AT_FDCWD, path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0) return false;
    sys(fchmod, file, 0600); /* whatever the umask */
    struct stat status;
    if (sys(fstat, file, &status) == 0) segment->inode = status.st_ino;
    bool made = sys(flock, file, LOCK_EX | LOCK_NB) == 0 && sys(ftruncate, file, size) == 0 &&
                map_tables(segment, file);
    sys(close, file);
    if (made)
        fill_header(segment, pid, flags);
    else
        segment_destroy(segment);
    return made;
}

bool segment_announce(struct segment *segment) {
    char hidden[SHM_PATH_SIZE], visible[SHM_PATH_SIZE];
    shm_path(hidden, segment->stem, ".new");
    shm_path(visible, segment->stem, ".seg");
    if (sys(renameat2, AT_FDCWD, hidden, AT_FDCWD, visible, RENAME_NOREPLACE) == 0) return true;
    sys(unlinkat, AT_FDCWD, hidden, 0);
    return false;
}

typedef void mapping_action(void *start, size_t size);

static void each_view(struct table *table, mapping_action *action) {
    for (unsigned level = 0; level < TABLE_VIEWS; level++) {
        char *view = load_relaxed(&table->views[level]);
        if (view) action(view, view_size(level));
    }
}

static void each_mapping(struct segment *segment, mapping_action *action) {
    if (segment->header) action(segment->header, settings.page_size);
    for (int id = 0; id < TABLE_COUNT; id++) each_view(&segment->tables[id], action);
}

static void unmap(void *start, size_t size) { sys(munmap, start, size); }

/* The address is a hint only: an earlier fork handler may have mapped something there. */
static void map_scratch(void *start, size_t size) {
    void *scratch = mapping_or_null(
        sys(mmap, start, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    if (scratch && scratch != start) unmap(scratch, size);
}

void segment_destroy(struct segment *segment) {
    char path[SHM_PATH_SIZE];
    shm_path(path, segment->stem, ".new");
    sys(unlinkat, AT_FDCWD, path, 0);
    each_mapping(segment, unmap);
}

void table_replace_with_scratch(struct table *table) { each_view(table, map_scratch); }

void segment_replace_with_scratch(struct segment *segment) {
    each_mapping(segment, map_scratch);
    store_relaxed(&segment->header->reader, READER_GONE);
}
