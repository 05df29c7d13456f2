/* The layout of a segment, the file in /dev/shm through which one process's agent talks to the
 * daemon. It is the whole contract between the two.
 *
 * A segment is a sparse file: a header, and then one region for each table. A table is an array
 * of records, which refer to each other by their positions. Record 0 is never handed out: as a
 * reference it means "none", or "other" when a table was full.
 *
 *     event --site--> site --frame--> frame --location--> location --module--> module --> name
 *       |                             |   ^
 *       +--heap--> heap --> name      +---+ caller
 *
 * A daemon must read the segments of older agents that are still running. So the header says
 * where each table lies and how long its records are. A new table, or a new field at the end of
 * the header or of a record, needs no new version: in an older segment it reads as 0.
 *
 * collector/layout.py mirrors this file, and a test holds the two together. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#define SEGMENT_MAGIC 0x544e454d47455349ULL /* "ISEGMENT" */

enum {
    SEGMENT_VERSION = 1,
    MAX_TABLES = 24,
    /* The capacities of the tables, in records. They are smaller under a low RLIMIT_FSIZE. */
    MAX_MODULES = 1 << 14,
    MAX_LOCATIONS = 1 << 18,
    MAX_CELLS = 1 << 17,
    MAX_EVENTS = 1 << 21,
    MAX_HEAPS = 256,
    MAX_COUNTERS = 4096,
    MAX_FRAMES = 3 << 20,
    MAX_SITES = 3 << 18,
    MAX_LANES = 8192,
    MAX_SAMPLES = 1 << 20,
    MAX_RANGES = 1 << 19,
    /* In bytes: all names together, one name, one path, and the name of a namespace. */
    MAX_NAME_BYTES = 4 << 20,
    MAX_NAME = 256,
    MAX_PATH = 4096,
    MAX_NAMESPACE = 64,
    /* The largest interval between samples, and the one that is used unless another is given. */
    MAX_SAMPLE_BYTES = 1 << 30,
    USUAL_SAMPLE_BYTES = 512 << 10,
    DEFAULT_MAX_WAIT_MS = 100,
    /* Other limits and sizes. */
    MAX_STACK_DEPTH = 128,
    MAX_BUILD_ID = 32,
    ARGUMENT_END = 0x1f,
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
    TABLE_SPANS,   /* histograms of durations */
    TABLE_RANGES,  /* who uses which addresses */
    TABLE_COUNT,
};

/* The clock from which the segment's stamps come. */
enum stamp_clock { STAMP_MONOTONIC_NS = 1, STAMP_TSC = 2 };
enum segment_flag {
    SEGMENT_FORKED = 1 << 0,
    SEGMENT_SHIM = 1 << 1,
    SEGMENT_SHIM_BYPASSED = 1 << 2,
    /* 1 << 3 means nothing, but the agents of release 0.1.0 set it. */
    /* An allocation was skipped during a pause, or (the next flag) by an ignored thread. */
    SEGMENT_SKIPPED_PAUSE = 1 << 4,
    SEGMENT_SKIPPED_THREAD = 1 << 5,
    SEGMENT_DETACHED = 1 << 6,
    SEGMENT_MAY_UNDO_DETACH = 1 << 7,
    SEGMENT_COMPILED_ACCESSES = 1 << 8,
    /* The variable of this name had a value that the agent could not use. */
    SEGMENT_BAD_SAMPLE_BYTES = 1 << 9,
    SEGMENT_BAD_MAX_WAIT_MS = 1 << 10,
    /* Recording has stopped for good, since seccomp does not let the agent read the clock. */
    SEGMENT_STOPPED_BY_SECCOMP = 1 << 11,
    /* `attach` loaded the agent, so the process has blocks that are older than the segment. */
    SEGMENT_ATTACHED = 1 << 12,
    /* The process runs Python. Its stacks have Python's frames, and (the next flag) the heap named
     * "python" has pymalloc's objects. The other two say why one of those is missing. */
    SEGMENT_PYTHON_FRAMES = 1 << 16,
    SEGMENT_PYTHON_OBJECTS = 1 << 17,
    SEGMENT_PYTHON_UNKNOWN_BUILD = 1 << 18,
    SEGMENT_PYTHON_UNKNOWN_ALLOCATOR = 1 << 19,
    SEGMENT_PYTHON_FLAGS = 15 << 16,
};
/* The two kinds of __itt_heap_record. ITT's masks have bit n for kind n. */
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
/* READER_GONE tells the agent that no daemon will read its lanes, so it must not wait. */
enum reader_state { READER_NONE, READER_PRESENT, READER_GONE };
enum module_source { SOURCE_LOADER, SOURCE_ITT, SOURCE_COUNT };

struct table_header {
    uint64_t offset;
    uint32_t record_size;
    uint32_t capacity;
    /* How many records have memory behind them. One that is still being written reads as zeros. */
    _Atomic uint64_t count;
    _Atomic uint64_t refused;
};

/* Counts dropped events, with the time of the first and the last. A full lane has no room for an
 * event that reports the loss, so it is kept here. */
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

    /* The events of threads that could get no lane. */
    _Alignas(64) struct loss_cell laneless_loss;
    _Atomic uint64_t module_loads[SOURCE_COUNT];
    /* How often a name or a stack was cut short, and how often a table could not grow. */
    _Atomic uint64_t cut_names, cut_stacks, refused_memory;

    /* The daemon writes these two, and they keep their place in every version. `progress` is
     * when it last applied any of this segment's events: CLOCK_MONOTONIC, in ns. `reader` is a
     * `reader_state`. */
    _Alignas(64) _Atomic uint64_t progress;
    _Atomic uint64_t reader;

    _Alignas(64) struct table_header tables[MAX_TABLES];

    /* The agent and the daemon both write these two. */
    _Alignas(64) _Atomic uint64_t paused;
    /* Not 0 if there ever was a pause. Its lowest byte changes at each, which shows a pause that
     * came and went. */
    _Atomic uint64_t was_paused;
    _Atomic uint64_t first_skip_stamp;
    _Atomic uint64_t exit_cpu;
    /* Frees go unseen while the process is detached, so both the start and the end of that count
     * as a loss. */
    struct loss_cell detachments;
    /* how many heap records ITT calls asked for */
    _Alignas(64) _Atomic uint64_t records[RECORD_KINDS];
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
    /* Two names from which the daemon names the program: the executable's base name, and the
     * arguments, each followed by ARGUMENT_END. The second is 0 if the user chose `program`. */
    uint32_t executable, command_line;
    /* The heap of the program's mappings and its threads' stacks, or 0 if it has none. */
    _Atomic uint32_t mapping_heap;
    /* How often a line of Python got no location of its own, for lack of room. */
    _Atomic uint64_t unnamed_python_lines;
    /* How often a frame of generated code went without its name, for lack of room. */
    _Atomic uint64_t unnamed_generated_frames;
    /* Which folder the process knows as /tmp. Set with the first location in generated code. */
    _Atomic uint64_t tmp_device, tmp_inode;
    /* Since when a change of the ranges has been waiting, or 0. The thread that applies them may
     * never come back, as after a longjmp out of a signal handler. */
    _Atomic uint64_t ranges_waiting_stamp;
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
    EVENT_RESET, /* address: a mask of record kinds */
    /* As EVENT_RESET. site: the caller's; value: a mask of the kinds for which an allocation was
     * skipped since the baseline. */
    EVENT_RECORD,
    EVENT_ACCESS,         /* address: any byte of any block; value: how many accesses */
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

    EVENT_SET_SIZE, /* address: a mapping that was cut or extended; value: its new size */
};

/* An event that is followed by text has the text's length in `site`. The text of metadata is a
 * key, a NUL, and the value. */
enum { TRACE_TEXT_BYTES = 16 };

/* How a span on a timeline ended. ENDING_CROSSED means that it ended before a task that began
 * inside it. */
enum ending { ENDING_NESTED, ENDING_CROSSED, ENDING_CANCELLED, ENDING_UNFINISHED, ENDING_UNTIMED };

/* In a sampled segment the only heap events are ALLOCATE, RESIZE, SET_SIZE and FREE, and only for
 * samples. Their `address` holds the sample's `count` in its high half, and its record's id in the
 * low half. A FREE's `value` is 1 if the block was temporary, which means that its thread allocated
 * nothing else while it lived. */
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

/* The shared part of a lane; agent/segment/lane.h explains the protocol. It has one cache line
 * each for what the thread writes, for what rarely changes, and for what the daemon writes. */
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

/* A cell is one cache line of values. A heap's or a counter's figure is the sum of one cell for
 * each thread, so that threads never contend. Threads that could get no cell add to `shared` in
 * the heap's or counter's own record. A cell's `owner` is that record's id. */
enum cell_kind { CELL_HEAP = 1, CELL_COUNTER, CELL_THREAD, CELL_CONTEXT, CELL_HISTOGRAM, CELL_BIN };
enum heap_value { HEAP_ALLOCATIONS, HEAP_BYTES, HEAP_FREES, HEAP_FAILURES, HEAP_VALUES };
/* One more value in a heap's cells. While it is not 0, the thread leaves that heap's fast path to
 * check whether it is paused. Whoever pauses a sampled process sets it in all these cells. */
enum { HEAP_HELD = HEAP_VALUES };
/* A CELL_THREAD lists a named or ignored thread. Its `owner` is the thread's id. */
enum thread_value { THREAD_NAME, THREAD_IGNORED };
enum counter_value { COUNTER_INCREMENTS, COUNTER_DECREMENTS, COUNTER_VALUES };
/* The remaining kinds of cell are not summed, and are complete once their first value is not 0.
 * The `owner` of a context is its counter, and that of a bin is its histogram's cell. A
 * context's type is ITT's number for it. */
enum context_value { CONTEXT_TYPE, CONTEXT_VALUE };
enum histogram_value { HISTOGRAM_SUBMISSIONS, HISTOGRAM_DOMAIN, HISTOGRAM_NAME };
/* A bin's two types are each COUNTER_U64, COUNTER_S64 or COUNTER_DOUBLE. */
enum bin_value { BIN_X_TYPE, BIN_Y_TYPE, BIN_X, BIN_Y_SUM, BIN_Y_LATEST };

struct cell_record {
    uint32_t kind;
    uint32_t owner;
    _Atomic uint64_t values[CELL_VALUES];
};

/* Heap 0 is "other", and heap 1 always the malloc shim's. */
enum { MALLOC_HEAP = 1 };

/* Estimates, from the samples, of everything that a site has allocated. */
enum sampled_total { SAMPLED_BLOCKS, SAMPLED_BYTES, SAMPLED_TOTALS };

struct heap_record {
    uint32_t name;
    _Atomic uint64_t shared[HEAP_VALUES];
    /* The daemon writes what it holds as live here. If it is killed, the next daemon knows how
     * much it cannot verify. */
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

/* A span's values. Each instance that has begun is still open, or counted in a bucket by its
 * duration, or unfinished (it was given up), or untimed (it ended without a valid duration). */
enum span_value {
    SPAN_BEGUN,
    SPAN_UNFINISHED,
    SPAN_UNTIMED,
    SPAN_NS,
    SPAN_LONGEST_NS,
    SPAN_FIRST_BUCKET,
    SPAN_VALUES = SPAN_FIRST_BUCKET + SPAN_BUCKETS,
};

/* The buckets' inclusive upper bounds. The last bucket has none. */
#define SPAN_BOUNDS_NS                                                                             \
    250, 1000, 2500, 10000, 25000, 100000, 250000, 500000, 1000000, 2500000, 5000000, 10000000,    \
        25000000, 50000000, 100000000, 250000000, 500000000, 1000000000, 2500000000, 5000000000,   \
        10000000000, 30000000000, 60000000000, 300000000000

/* A record whose `owner` is 0 names a span. Each thread that uses the span adds a record whose
 * `owner` is that one, for its own values. Threads that could not add one use the values of the
 * first. */
struct span_record {
    _Atomic uint32_t kind; /* written last */
    uint32_t owner;
    uint32_t domain, name; /* both 0 for all spans of this kind past the limit on names */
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
    _Atomic uint64_t loaded_stamp, unloaded_stamp; /* of its latest load and unload */
    uint64_t code_start, code_end;                 /* its first executable segment */
    uint32_t file;             /* a name, if `path` is not the file's full one */
    uint32_t code_file_offset; /* where `code_start` lies in the file; 0 also if it is not known */
};

/* A place in native code, or else a line of Python, which has a `function`. */
struct location_record {
    uint64_t address; /* inside the call instruction: the return address minus 1 */
    uint32_t module;
    uint32_t line;           /* 0 if the instruction belongs to no line */
    uint32_t function, file; /* names */
    /* For generated code, whose `address` is written last. `method` is what the JIT API said of it:
     * a name that has three numbers in decimal for each inlined method, innermost first. They are
     * the names of its function and its file, and its line. Without that, `perf_map_bytes` is the
     * length of the process's perf map when the address was met. */
    uint32_t method, perf_map_bytes;
};

/* The address of a location that stands for all generated code that has none of its own. */
enum { ANY_GENERATED_ADDRESS = 1 };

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

/* A placeholder stands for a block that was not sampled, but has the address of another heap's
 * sample. It keeps that block's free from removing the sample. */
enum sample_phase { SAMPLE_EMPTY, SAMPLE_LIVE, SAMPLE_PLACEHOLDER };

union sample_state {
    uint64_t word;
    struct {
        uint8_t phase, heap;
        uint16_t mover;   /* the lane that is reallocating the block, or 0 */
        uint32_t version; /* rises when the record is emptied */
    };
};

/* A sampled live block, which stands for `count` blocks of its size. The record may be reused
 * while it is read: the fields belong together if `state` has the same version before and after. */
struct sample_record {
    _Atomic uint64_t state; /* written last */
    _Atomic uint64_t address, size, stamp;
    _Atomic uint32_t site, count;
};

enum range_kind {
    RANGE_UNUSED,
    RANGE_MAPPING, /* private anonymous memory that the program has mapped itself */
    RANGE_STACK,   /* of a thread */
    RANGE_HEAP,    /* mapped by an allocator */
    RANGE_AGENT,
    RANGE_HANDLE, /* means nothing to the daemon; see agent/mappings/ranges.c */
};
enum range_flag {
    RANGE_RESERVED = 1 << 0,  /* PROT_NONE. It is no block. */
    RANGE_NO_SWAP = 1 << 1,   /* MAP_NORESERVE */
    RANGE_SPARSE = 1 << 2,    /* a reservation that can be accessed. Its block has a size of 0. */
    RANGE_ENDED = 1 << 3,     /* the stack's thread has ended */
    RANGE_CLAIMED = 1 << 4,   /* the stack's thread was detached, or someone joins it */
    RANGE_INHERITED = 1 << 5, /* from the parent process. It is no block, and has no site. */
};

/* Records are changed in place. A copy is sound if its two versions are equal. */
struct range_record {
    _Atomic uint64_t version; /* written last */
    _Atomic uint64_t start, end;
    _Atomic uint32_t site;
    _Atomic uint16_t kind, flags;
    _Atomic uint64_t begun_version; /* written first */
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
    /* The pages that the program took with sbrk. They can lie in the middle of the heap. */
    _Atomic(struct page_bitmap *) sbrk_pages;
    /* Not 0 once the program has called malloc_usable_size, and may use more than it asked for. */
    _Atomic uint64_t asks_usable_sizes;
};

_Static_assert(sizeof(struct event) == 32, "two events a cache line");
_Static_assert(sizeof(struct cell_record) == 64, "threads share no cache line");
_Static_assert(sizeof(struct span_record) % 64 == 0, "threads share no cache line");
_Static_assert(sizeof(struct segment_header) <= 4096, "the header is one page");
