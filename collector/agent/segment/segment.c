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
#include "../exit/guide.h"

enum { SMALLEST_VIEW = 8 << 10, MOST_HALVINGS = 10, REFUSALS_PER_RETRY = 1024 };

static const struct {
    uint32_t record_size, capacity;
} table_limits[TABLE_COUNT] = {
    [TABLE_NAMES] = {NAME_UNIT, MAX_NAME_BYTES / NAME_UNIT},
    [TABLE_HEAPS] = {sizeof(struct heap_record), MAX_HEAPS},
    [TABLE_COUNTERS] = {sizeof(struct counter_record), MAX_COUNTERS},
    [TABLE_MODULES] = {sizeof(struct module_record), MAX_MODULES},
    [TABLE_LOCATIONS] = {sizeof(struct location_record), MAX_LOCATIONS},
    [TABLE_FRAMES] = {sizeof(struct frame_record), MAX_FRAMES},
    [TABLE_SITES] = {sizeof(struct site_record), MAX_SITES},
    [TABLE_CELLS] = {sizeof(struct cell_record), MAX_CELLS},
    [TABLE_LANES] = {sizeof(struct lane_record), MAX_LANES},
    [TABLE_EVENTS] = {sizeof(struct event), MAX_EVENTS},
    [TABLE_SAMPLES] = {sizeof(struct sample_record), MAX_SAMPLES},
    [TABLE_SPANS] = {sizeof(struct span_record), MAX_SPAN_RECORDS},
    [TABLE_RANGES] = {sizeof(struct range_record), MAX_RANGES},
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

/* Maps a part of the segment, in a way that a forked child does not inherit. A mapping holds the
 * file's lock, by which the daemon tells that the process lives, so a child with one would keep
 * its dead parent "alive". */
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

/* Maps a longer view of a table. Given an old size of 0, mremap makes a second mapping of the
 * same file, so this works without a descriptor and after a chroot. Emulators lack that feature,
 * and there the file is opened by name. */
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

/* Returns how many more bytes of /dev/shm the segment may take.
 *
 * A process that has called chroot, or installed a seccomp filter, may no longer be able to ask. It
 * then lives on an allowance, which is a small part of the room that it last saw. */
static uint64_t spare_bytes(struct segment *segment, enum shm_purpose purpose) {
    enum { ALLOWANCES_IN_ROOM = 32 };
    struct shm_room room;
    if (shm_measure(purpose, &room) && room.file_system == segment->file_system) {
        store_relaxed(&segment->allowance, (int64_t)(room.spare_bytes / ALLOWANCES_IN_ROOM));
        return room.spare_bytes;
    }
    int64_t allowance = load_relaxed(&segment->allowance);
    return allowance > 0 ? (uint64_t)allowance / (purpose == FOR_SPEED ? 2 : 1) : 0;
}

/* Allocates the table's pages up to `end`, if that leaves enough of /dev/shm free. Other processes
 * may be taking the same room, so where little is left it goes in steps, and measures before each.
 * Two threads may allocate the same pages, which does no harm. */
static bool back_table(struct segment *segment, struct table *table, char *view, uint64_t end,
                       enum shm_purpose purpose) {
    enum { SMALLEST_STEP = 64 << 10, STEPS_IN_ROOM = 256 };
    for (uint64_t start; (start = load_relaxed(&table->reserved_bytes)) < end;) {
        uint64_t spare = spare_bytes(segment, purpose);
        uint64_t step = round_up(SMALLEST_STEP + spare / STEPS_IN_ROOM, settings.page_size);
        if (step > end - start) step = end - start;
        if (end - start > spare || !shm_back_pages(view + start, step)) return false;
        add_relaxed(&segment->allowance, -(int64_t)step);
        raise_to(&table->reserved_bytes, start + step);
    }
    return true;
}

static uint64_t table_bytes(const struct table *table) {
    return (uint64_t)table->capacity * table->record_size;
}

/* Makes the table's first `end` bytes usable, and returns the view that covers them, or NULL. It
 * takes a sixteenth more than is needed, so that a large table seldom makes a system call. */
static char *reserve(struct segment *segment, struct table *table, uint64_t end,
                     enum shm_purpose purpose) {
    char *view = view_covering(segment, table, end);
    if (!view || end <= load_relaxed(&table->reserved_bytes)) return view;
    uint64_t wanted = round_up(end + end / 16, settings.page_size);
    uint64_t table_end = round_up(table_bytes(table), settings.page_size);
    uint64_t view_end = view_size(level_covering(end));
    if (wanted > view_end) wanted = view_end;
    if (wanted > table_end) wanted = table_end;
    return back_table(segment, table, view, wanted, purpose) ? view : NULL;
}

bool table_reserve_if_spare(struct segment *segment, enum table_id id, uint64_t bytes) {
    struct table *table = &segment->tables[id];
    uint64_t end = load_relaxed(&table->count) * table->record_size + bytes;
    if (end > table_bytes(table) / 2) return false;
    if (end <= load_relaxed(&table->reserved_bytes)) return true;
    /* All of a table's views together are less than twice the largest. */
    return 2 * view_size(level_covering(end)) <= address_space_share() / 2 &&
           bytes <= spare_bytes(segment, FOR_SPEED) && reserve(segment, table, end, FOR_SPEED);
}

void segment_reserve_ahead(struct segment *segment) {
    enum { KIB = 1024 };
    /* For about 4,000 stacks or samples, and 60 threads. */
    static const uint32_t ahead[TABLE_COUNT] = {
        [TABLE_NAMES] = 16 * KIB,   [TABLE_HEAPS] = 4 * KIB,      [TABLE_COUNTERS] = 4 * KIB,
        [TABLE_MODULES] = 8 * KIB,  [TABLE_LOCATIONS] = 64 * KIB, [TABLE_FRAMES] = 96 * KIB,
        [TABLE_SITES] = 120 * KIB,  [TABLE_CELLS] = 8 * KIB,      [TABLE_LANES] = 12 * KIB,
        [TABLE_EVENTS] = 480 * KIB, [TABLE_SAMPLES] = 320 * KIB,  [TABLE_SPANS] = 12 * KIB,
        [TABLE_RANGES] = 16 * KIB,
    };
    for (int id = 0; id < TABLE_COUNT; id++) {
        struct table *table = &segment->tables[id];
        if (!is_in_use(id) || !table_reserve_if_spare(segment, id, ahead[id])) continue;
        uint64_t end = load_relaxed(&table->count) * table->record_size + ahead[id];
        /* A record is always reached through the smallest view that covers it. */
        for (unsigned level = 0; level < level_covering(end); level++)
            view_covering(segment, table, view_size(level));
    }
}

/* Like `reserve`, but after a refusal it lets many requests fail without trying. While there is
 * no room, a failing system call for each event would slow the target down. */
static char *reserve_or_back_off(struct segment *segment, struct table *table, uint64_t end) {
    uint32_t refusals = load_relaxed(&table->refusals_before_retry);
    if (refusals && end > load_relaxed(&table->reserved_bytes)) {
        store_relaxed(&table->refusals_before_retry, refusals - 1);
        return NULL;
    }
    char *view = reserve(segment, table, end, FOR_FIGURES);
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
        /* Do not cut inside a UTF-8 character. */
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
    return round_up(table_bytes(table), view_size(0));
}

/* Chooses each table's capacity, and returns the file's size, or 0 if no useful segment fits.
 * Capacities are halved until the file is within RLIMIT_FSIZE, since growing it past that would
 * kill the target with SIGXFSZ. */
static uint64_t plan_tables(struct segment *segment) {
    struct rlimit limit;
    if (sys(prlimit64, 0, RLIMIT_FSIZE, NULL, &limit) < 0) return 0;
    for (int halvings = 0; halvings <= MOST_HALVINGS; halvings++) {
        uint64_t size = settings.page_size;
        for (int id = 0; id < TABLE_COUNT; id++) {
            if (!is_in_use(id)) continue;
            struct table *table = &segment->tables[id];
            uint32_t capacity = table_limits[id].capacity >> halvings;
            table->record_size = table_limits[id].record_size;
            table->capacity = capacity > MAX_HEAPS ? capacity : MAX_HEAPS;
            size += table_span(table);
        }
        if (size <= limit.rlim_cur) return size;
    }
    return 0;
}

static bool map_tables(struct segment *segment, long file) {
    segment->header = (struct segment_header *)map_shared(file, 0, settings.page_size);
    if (!segment->header || !shm_back_pages((char *)segment->header, settings.page_size))
        return false;
    uint64_t offset = settings.page_size;
    for (int id = 0; id < TABLE_COUNT; id++) {
        if (!is_in_use(id)) continue;
        struct table *table = &segment->tables[id];
        char *view = map_shared(file, offset, view_size(0));
        store_relaxed(&table->views[0], view);
        uint64_t fixed_records = id == TABLE_HEAPS ? MALLOC_HEAP + 1 : 1;
        /* A process that is never sampled, or has no span, need not pay for a page of these. */
        bool may_stay_empty = id == TABLE_SPANS || (settings.sample_bytes &&
                                                    (id == TABLE_LOCATIONS || id == TABLE_FRAMES ||
                                                     id == TABLE_SITES || id == TABLE_SAMPLES));
        uint64_t backed = may_stay_empty ? 0 : fixed_records;
        if (!view || (backed && !shm_back_pages(view, settings.page_size))) return false;
        store_relaxed(&table->reserved_bytes, backed ? settings.page_size : 0);
        store_relaxed(&table->count, fixed_records);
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
    header->scan_guide = (uintptr_t)&scan_guide;
    header->program = segment_add_name(segment, settings.program, MAX_NAME);
    const char *slash = strrchr(settings.executable, '/');
    header->executable =
        segment_add_name(segment, slash ? slash + 1 : settings.executable, MAX_NAME);
    if (*settings.command_line)
        header->command_line = segment_add_name(segment, settings.command_line, MAX_COMMAND_LINE);
}

bool segment_lacks_room(struct segment *segment) {
    /* The header, a page of each table, and a second page for the first lane's events. */
    const uint64_t first_bytes = (TABLE_COUNT + 2) * settings.page_size;
    struct shm_room room;
    if (!shm_measure(FOR_NEW_SEGMENT, &room)) return false;
    segment->file_system = room.file_system;
    return room.spare_bytes < first_bytes || !room.has_spare_inodes;
}

bool segment_create(struct segment *segment, uint32_t flags) {
    uint64_t size = plan_tables(segment);
    /* Measuring also sets the allowance. A file that could not be removed must not be made. */
    if (!size || !spare_bytes(segment, FOR_NEW_SEGMENT) || !sys_is_allowed(unlinkat, AT_FDCWD))
        return false;
    uint32_t pid = (uint32_t)sys(getpid);
    /* The name has a random part, since PIDs repeat over time and across PID namespaces. */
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

/* The address is passed as a hint, not with MAP_FIXED: an earlier fork handler may have mapped
 * something of its own there. */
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

static void cover_with_scratch(void *start, size_t size) {
    sys(mmap, start, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

void segment_abandon(struct segment *segment) {
    unmap(segment->header, settings.page_size);
    for (int id = 0; id < TABLE_COUNT; id++)
        each_view(&segment->tables[id], id == TABLE_CELLS ? cover_with_scratch : unmap);
}

void table_replace_with_scratch(struct table *table) { each_view(table, map_scratch); }

void segment_replace_with_scratch(struct segment *segment) {
    each_mapping(segment, map_scratch);
    store_relaxed(&segment->header->reader, READER_GONE);
}
