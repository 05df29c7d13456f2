/* The shared-memory segment: the whole contract between an agent and a daemon.
 *
 * A segment is a sparse file: this header, then one region per table. The header says where each
 * table lies and how long its records are, so a table or a trailing field can be added without a
 * new version. Record 0 of a table is never handed out: as a reference it means "none", or
 * "other" when a table was full.
 *
 *     event --site--> site --frame--> frame --location--> location --module--> module --> name
 *       |                             |   ^
 *       +--heap--> heap --> name      +---+ caller
 *
 * collector/layout.py mirrors this file, and a test holds the two together. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#define SEGMENT_MAGIC 0x544e454d47455349ULL /* "ISEGMENT" */

enum {
    SEGMENT_VERSION = 1,
    MAX_TABLES = 24,
    MAX_HEAPS = 256,
    MAX_COUNTERS = 4096,
    MAX_FRAMES = 1 << 21,
    MAX_SITES = 1 << 19,
    MAX_LANES = 8192,
    MAX_SAMPLES = 1 << 20,
    MAX_SAMPLE_BYTES = 1 << 30,
    USUAL_SAMPLE_BYTES = 512 << 10,
    DEFAULT_MAX_WAIT_MS = 100,
    MAX_STACK_DEPTH = 128,
    MAX_BUILD_ID = 32,
    LANE_RINGS = 4,
    NAME_UNIT = 8,
    CELL_VALUES = 7,
    MAX_SPAN_RECORDS = 1 << 14,
    SPAN_BUCKETS = 25,
};

enum table_id {
    TABLE_NAMES,
    TABLE_HEAPS,
    TABLE_COUNTERS,
    TABLE_MODULES,
    TABLE_LOCATIONS,
    TABLE_FRAMES,
    TABLE_SITES,
    TABLE_CELLS,
    TABLE_LANES,
    TABLE_EVENTS,
    TABLE_SAMPLES, /* only where `sample_bytes` is not 0 */
    TABLE_SPANS,   /* the first agents lack it */
    TABLE_COUNT,
};

enum stamp_clock { STAMP_MONOTONIC_NS = 1, STAMP_TSC = 2 };
enum segment_flag {
    SEGMENT_FORKED = 1 << 0,
    SEGMENT_SHIM = 1 << 1,
    SEGMENT_SHIM_BYPASSED = 1 << 2,
    SEGMENT_OBEYS_PAUSE = 1 << 3,   /* the first agents do not */
    SEGMENT_SKIPPED_PAUSE = 1 << 4, /* an allocation went unrecorded, for this reason or the next */
    SEGMENT_SKIPPED_THREAD = 1 << 5,
    SEGMENT_DETACHED = 1 << 6,
    SEGMENT_MAY_UNDO_DETACH = 1 << 7,
    SEGMENT_COMPILED_ACCESSES = 1 << 8,
    /* The variable of this name had a value that the agent could not use. */
    SEGMENT_BAD_SAMPLE_BYTES = 1 << 9,
    SEGMENT_BAD_MAX_WAIT_MS = 1 << 10,
    /* Recording has stopped for good, since seccomp does not let the agent read the clock. */
    SEGMENT_STOPPED_BY_SECCOMP = 1 << 11,
};
/* A mask of these is ITT's. */
enum record_kind { RECORD_LEAKS, RECORD_GROWTH, RECORD_KINDS };
enum span_anomaly {
    SPAN_UNMATCHED_END,
    SPAN_REPEATED_BEGIN,
    SPAN_PAUSED_INSIDE,
    SPAN_IMPOSSIBLE_TIME,
    SPAN_ANOMALIES,
};
/* How far a process has got with waiting at its exit for a scan. See agent/exit/hold.h. */
enum exit_hold {
    HOLD_NONE,
    HOLD_BEGUN,
    HOLD_WAITING,
    HOLD_ASKED_TO_ALLOW_TRACING, /* the daemon sets this and the next */
    HOLD_RELEASED,
    HOLD_GIVEN_UP,
};
enum reader_state { READER_NONE, READER_PRESENT, READER_GONE };
enum module_source { SOURCE_LOADER, SOURCE_ITT, SOURCE_COUNT };

struct table_header {
    uint64_t offset;
    uint32_t record_size;
    uint32_t capacity;
    /* Records below this are backed by memory. One that is still being written reads as zeros. */
    _Atomic uint64_t count;
    _Atomic uint64_t refused;
};

/* A full lane cannot carry the news of a loss, so it is kept here. */
struct loss_cell {
    _Atomic uint64_t events;
    _Atomic uint64_t first_stamp;
    _Atomic uint64_t last_stamp;
};

struct segment_header {
    uint64_t magic;
    uint32_t version;
    uint32_t clock;
    uint64_t sample_bytes; /* 0: every allocation is recorded */
    uint64_t started_stamp;
    uint64_t started_unix_ns;
    uint32_t pid;
    uint32_t parent_pid;
    _Atomic uint32_t flags;
    uint32_t program; /* a name */
    _Atomic uint64_t exit_stamp;

    _Alignas(64) struct loss_cell laneless_loss;
    _Atomic uint64_t module_loads[SOURCE_COUNT];
    /* How often a limit other than a table's was met. */
    _Atomic uint64_t cut_names, cut_stacks, refused_memory;

    /* The daemon writes these two, which keep their place in every version. `progress` is when it
     * last folded any events: CLOCK_MONOTONIC, in ns. */
    _Alignas(64) _Atomic uint64_t progress;
    _Atomic uint64_t reader;

    _Alignas(64) struct table_header tables[MAX_TABLES];

    /* The agent and the daemon both write these two. */
    _Alignas(64) _Atomic uint64_t paused;
    _Atomic uint64_t was_paused; /* its lowest byte changes at each pause, and never to 0 */
    _Atomic uint64_t first_skip_stamp;
    _Atomic uint64_t exit_cpu;
    /* Each end of a detachment counts as a loss here: frees go unseen in between. */
    struct loss_cell detachments;
    _Alignas(64) _Atomic uint64_t records[RECORD_KINDS]; /* how many were asked for */
    _Atomic uint64_t unnamed_threads;
    _Atomic uint64_t span_anomalies[SPAN_ANOMALIES];
    _Atomic uint64_t refused_bins;
    /* How often the agent went without memory, or without a look at a stack or a module, because
     * the program's own seccomp filter forbids the system call. */
    _Atomic uint64_t forbidden_calls;
    /* The address, in the process, of its `struct scan_guide`. */
    uint64_t scan_guide;
    /* An `exit_hold`, which the agent and the daemon both write. It is also a futex. */
    _Atomic uint32_t exit_hold;
};

/* Why a process that had events has no segment. */
enum unobserved_cause {
    UNOBSERVED_NO_ROOM,  /* its segment would have left less than half of /dev/shm free */
    UNOBSERVED_CONFINED, /* a chroot, a resource limit or a seccomp filter kept it from making one
                          */
    UNOBSERVED_REMOVED,  /* it ended while no daemon ran, and its segment made way for newer ones */
    UNOBSERVED_CAUSES,
};

/* The content of NAMESPACE.unobserved-UID, a file that all of one user's processes share. */
struct unobserved_counts {
    _Atomic uint64_t processes[UNOBSERVED_CAUSES];
};

enum event_kind {
    EVENT_ALLOCATE = 1,   /* address, value: the size */
    EVENT_FREE,           /* address */
    EVENT_FREE_AGAIN,     /* a free inside another of the same address: no anomaly if it is gone */
    EVENT_RESIZE,         /* the outer of two nested allocations corrects the size */
    EVENT_MOVE_BEGIN,     /* a reallocation may release the address from now on */
    EVENT_MOVE_DONE,      /* it did; the new block follows as EVENT_ALLOCATE */
    EVENT_MOVE_FAILED,    /* it did not */
    EVENT_COUNTER_CREATE, /* address: the counter's record */
    EVENT_COUNTER_SET,    /* the same, and value: the bits that were set */
    EVENT_COUNTER_DESTROY,
    EVENT_MODULE_LOAD, /* address: the module's record */
    EVENT_MODULE_UNLOAD,
    EVENT_RESET,  /* address: a mask of record kinds */
    EVENT_RECORD, /* the same; site: the caller's; value: a mask of those that miss a skip */
    EVENT_ACCESS, /* address: any byte of any block; value: how many accesses */
    EVENT_BLOCK_ACCESSES, /* address: a block of `heap`; value: the same */

    /* Only for `run --trace`. Times are CLOCK_MONOTONIC, in ns. */
    EVENT_TRACE_THREAD,   /* address: the id of the lane's thread; its name follows as text */
    EVENT_TRACE_BEGIN,    /* address: a token for this instance; value: the time; site: the span */
    EVENT_TRACE_END,      /* address: the token; value: the duration; heap: an `ending` */
    EVENT_TRACE_COUNTER,  /* address: the time; value: the bits that were set; site: the counter */
    EVENT_TRACE_METADATA, /* address: a token or 0; value: the time; heap: a counter_type or 0 */
    EVENT_TRACE_TEXT,     /* address and value: 16 more bytes for the lane's last other event */

    /* Only for a scan at exit: the process forks, and its child inherits the blocks now live. */
    EVENT_FORK,
};

/* An event that text follows has its length in `site`. Metadata is a key, a NUL, and the value. */
enum { TRACE_TEXT_BYTES = 16 };

/* ENDING_CROSSED: before a task that began inside it. */
enum ending { ENDING_NESTED, ENDING_CROSSED, ENDING_CANCELLED, ENDING_UNFINISHED, ENDING_UNTIMED };

/* In a sampled segment the only heap events are ALLOCATE, RESIZE and FREE, of samples. Their
 * `address` is a sample's `count` above its record's id, and a FREE's `value` is 1 if the block was
 * temporary. */
enum { SAMPLE_COUNT_SHIFT = 32 };

struct event {
    uint64_t stamp;
    uint64_t address;
    uint64_t value;
    uint32_t site;
    uint16_t cpu;
    uint8_t heap;
    uint8_t kind;
};

/* Holds a lane's events from number `first` until the next ring takes over. Event n is record
 * `start + n % capacity` of TABLE_EVENTS. */
struct lane_ring {
    _Atomic uint64_t first;
    _Atomic uint32_t start;
    _Atomic uint32_t capacity; /* a power of two; 0 until the ring exists */
};

/* One cache line each for what the thread writes, what rarely changes and what the daemon writes.
 */
struct lane_record {
    _Alignas(64) _Atomic uint64_t head;
    struct loss_cell loss;
    _Atomic uint32_t waiting; /* a futex: set by the thread, cleared and woken by the daemon */
    _Alignas(64) struct lane_ring rings[LANE_RINGS];
    _Alignas(64) _Atomic uint64_t tail;
};

/* A name takes as many NAME_UNIT records as it needs. */
struct name_record {
    uint32_t length;
    char text[];
};

/* A figure is the sum of one cell per thread, and of `shared` in the record that owns the cells,
 * which serves the threads that have none. */
enum cell_kind { CELL_HEAP = 1, CELL_COUNTER, CELL_THREAD, CELL_CONTEXT, CELL_HISTOGRAM, CELL_BIN };
enum heap_value { HEAP_ALLOCATIONS, HEAP_BYTES, HEAP_FREES, HEAP_FAILURES, HEAP_VALUES };
/* Only in malloc's cells: not 0 while the thread must ask whether it is paused. Whoever pauses a
 * sampled process sets it in all of them. */
enum { HEAP_HELD = HEAP_VALUES };
/* A thread's cell is owned by its id, and is not added to any other. */
enum thread_value { THREAD_NAME, THREAD_IGNORED };
enum counter_value { COUNTER_INCREMENTS, COUNTER_DECREMENTS, COUNTER_VALUES };
/* The other kinds are not added up either, and count once their first value is not 0. A context is
 * owned by its counter, and a bin by its histogram's cell. A context's type is ITT's number. */
enum context_value { CONTEXT_TYPE, CONTEXT_VALUE };
enum histogram_value { HISTOGRAM_SUBMISSIONS, HISTOGRAM_DOMAIN, HISTOGRAM_NAME };
/* Each is a COUNTER_U64, COUNTER_S64 or COUNTER_DOUBLE. */
enum bin_value { BIN_X_TYPE, BIN_Y_TYPE, BIN_X, BIN_Y_SUM, BIN_Y_LATEST };

struct cell_record {
    uint32_t kind;
    uint32_t owner;
    _Atomic uint64_t values[CELL_VALUES];
};

/* Heap 0 is "other", and heap 1 always the malloc shim's. */
enum { MALLOC_HEAP = 1 };

/* All that a site's samples have stood for. */
enum sampled_total { SAMPLED_BLOCKS, SAMPLED_BYTES, SAMPLED_TOTALS };

struct heap_record {
    uint32_t name;
    _Atomic uint64_t shared[HEAP_VALUES];
    /* Written by the daemon, so that the next one knows how much a killed one held. */
    _Atomic uint64_t held_blocks, held_bytes;
    /* Estimates from the samples. `other_totals` are those of the heap's site 0. */
    _Atomic uint64_t sampled_live_bytes, sampled_peak_bytes;
    _Atomic uint64_t other_totals[SAMPLED_TOTALS];
};

/* The numbers are ITT's. */
enum counter_type {
    COUNTER_U64 = 1,
    COUNTER_S64,
    COUNTER_U32,
    COUNTER_S32,
    COUNTER_U16,
    COUNTER_S16,
    COUNTER_FLOAT,
    COUNTER_DOUBLE,
};
enum counter_flag { COUNTER_WAS_SET = 1, COUNTER_DESTROYED = 2 };

/* The value is base + increments - decrements, modulo 2^64, read as the counter's type. */
struct counter_record {
    _Atomic uint32_t type; /* written last */
    _Atomic uint32_t flags;
    uint32_t name;
    uint32_t domain;
    _Atomic uint64_t base;
    _Atomic uint64_t shared[COUNTER_VALUES];
};

/* A SPAN_FUNCTION is a task whose `name` is a location. */
enum span_kind {
    SPAN_TASK = 1,
    SPAN_FUNCTION,
    SPAN_FRAME,
    SPAN_REGION,
    SPAN_EVENT,
    SPAN_SYNC,
    SPAN_MARKER,
};

/* Each that has begun is open, in a bucket, unfinished, or over without a time. */
enum span_value {
    SPAN_BEGUN,
    SPAN_UNFINISHED,
    SPAN_UNTIMED,
    SPAN_NS,
    SPAN_LONGEST_NS,
    SPAN_FIRST_BUCKET,
    SPAN_VALUES = SPAN_FIRST_BUCKET + SPAN_BUCKETS,
};

/* Inclusive. The last bucket has no bound. */
#define SPAN_BOUNDS_NS                                                                             \
    250, 1000, 2500, 10000, 25000, 100000, 250000, 500000, 1000000, 2500000, 5000000, 10000000,    \
        25000000, 50000000, 100000000, 250000000, 500000000, 1000000000, 2500000000, 5000000000,   \
        10000000000, 30000000000, 60000000000, 300000000000

/* A record without an `owner` names a span, and holds the values of threads that have no record of
 * their own for it. */
struct span_record {
    _Atomic uint32_t kind; /* written last */
    uint32_t owner;
    uint32_t domain, name; /* 0 and 0: all of this kind that came past the limit */
    _Atomic uint64_t values[SPAN_VALUES];
};

enum module_state { MODULE_LOADED = 1, MODULE_UNLOADED };

struct module_record {
    _Atomic uint32_t state; /* written last */
    uint32_t source;
    uint32_t path;
    uint32_t build_id_size;
    uint64_t start;
    uint64_t end;
    uint64_t bias;
    /* These two identify a file that has no build id. */
    uint64_t file_size;
    uint64_t file_mtime_ns;
    _Atomic uint64_t loads;
    uint8_t build_id[MAX_BUILD_ID];
    _Atomic uint64_t loaded_stamp, unloaded_stamp; /* the latest of each */
    uint64_t code_start, code_end;                 /* its first executable segment */
    uint32_t file; /* a name, if `path` is not the file's full one */
};

struct location_record {
    uint64_t address; /* inside the call instruction: the return address minus 1 */
    uint32_t module;
};

struct frame_record {
    uint32_t caller; /* always an earlier record */
    uint32_t location;
};

enum site_flag { SITE_TRUNCATED = 1 };

struct site_record {
    uint32_t frame; /* the innermost */
    uint32_t task;  /* a span */
    uint16_t heap;
    uint16_t flags;
    uint32_t function; /* a name: the hooked function that the program called; 0 if unknown */
    _Atomic uint64_t totals[SAMPLED_TOTALS];
};

/* SAMPLE_PLACEHOLDER is a block that was not sampled, at the address of another heap's sample. */
enum sample_phase { SAMPLE_EMPTY, SAMPLE_LIVE, SAMPLE_PLACEHOLDER };

union sample_state {
    uint64_t word;
    struct {
        uint8_t phase, heap;
        uint16_t mover;   /* the lane that is reallocating the block, or 0 */
        uint32_t version; /* rises when the record is emptied */
    };
};

/* A live block that stands for `count` blocks of its size. The fields are whole if `state` has the
 * same version before and after they are read. */
struct sample_record {
    _Atomic uint64_t state; /* written last */
    _Atomic uint64_t address, size, stamp;
    _Atomic uint32_t site, count;
};

/* The last three structures are not in the segment. They lie in the process's private memory, where
 * a scan for lost blocks reads them. */

enum { BITMAP_PAGE_BYTES = 4096, BITMAP_PAGES = 1 << 18, MAX_ANCESTORS = 32 };

/* A set of pages is a list of these. Each has a bit for every page in one GiB of addresses. */
struct page_bitmap {
    struct page_bitmap *older;
    uint64_t first_page;
    _Atomic uint64_t bits[BITMAP_PAGES / 64];
};

/* A process whose blocks this one has inherited, through one fork or several. */
struct ancestor {
    uint64_t segment_inode;
    uint64_t before_fork, after_fork; /* stamps */
};

/* What a scan needs to know of a process, and cannot find out from /proc. */
struct scan_guide {
    /* The agent's library, and the library whose malloc the agent passes its calls on to. */
    uint64_t agent_start, agent_end, allocator_start, allocator_end;
    /* The pages that each of those two has mapped for itself. */
    _Atomic(struct page_bitmap *) agent_pages, allocator_pages;
    /* Of the thread that waits at exit. The program's part of its stack starts at the second. */
    uint64_t thread_pointer, stack_pointer;
    /* The list of ancestors is complete only if `ancestry_pid` is the process's own PID. */
    uint64_t ancestry_pid, ancestor_count;
    struct ancestor ancestors[MAX_ANCESTORS];
};

_Static_assert(sizeof(struct event) == 32, "two events a cache line");
_Static_assert(sizeof(struct cell_record) == 64, "threads share no cache line");
_Static_assert(sizeof(struct span_record) % 64 == 0, "threads share no cache line");
_Static_assert(sizeof(struct segment_header) <= 4096, "the header is one page");
