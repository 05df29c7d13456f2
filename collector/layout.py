"""The layout of a segment, the file through which an agent talks to the daemon, and its limits.

This mirrors layout.h, which explains each name. tests/engine/test_layouts.py compiles the two
against each other, so they cannot differ. A field whose name begins with "_" is padding.
"""

from ctypes import Structure, c_uint8, c_uint16, c_uint32, c_uint64
from enum import IntEnum

SEGMENT_MAGIC = 0x544E454D47455349
SEGMENT_VERSION = 1
MAX_TABLES = 24
MAX_HEAPS = 256
MAX_COUNTERS = 4096
MAX_MODULES = 1 << 14
MAX_LOCATIONS = 1 << 18
MAX_FRAMES = 3 << 20
MAX_SITES = 3 << 18
MAX_CELLS = 1 << 17
MAX_EVENTS = 1 << 21
MAX_RANGES = 1 << 19
MAX_NAME_BYTES = 4 << 20
MAX_PATH = 4096
MAX_NAMESPACE = 64
MAX_STACK_DEPTH = 128
MAX_BUILD_ID = 32
MAX_NAME = 256
ARGUMENT_END = 0x1F
MAX_SAMPLE_BYTES = 1 << 30
USUAL_SAMPLE_BYTES = 512 << 10
DEFAULT_MAX_WAIT_MS = 100
SAMPLE_COUNT_SHIFT = 32
NAME_UNIT = 8
CELL_VALUES = 7
MALLOC_HEAP = 1
MAX_SPAN_RECORDS = 1 << 14
SPAN_BUCKETS = 25
TRACE_TEXT_BYTES = 16

STAMP_MONOTONIC_NS, STAMP_TSC = 1, 2
SEGMENT_FORKED, SEGMENT_SHIM, SEGMENT_SHIM_BYPASSED = 1, 2, 4
SEGMENT_SKIPPED_PAUSE, SEGMENT_SKIPPED_THREAD = 1 << 4, 1 << 5
SEGMENT_DETACHED, SEGMENT_MAY_UNDO_DETACH, SEGMENT_COMPILED_ACCESSES = 1 << 6, 1 << 7, 1 << 8
SEGMENT_BAD_SAMPLE_BYTES, SEGMENT_BAD_MAX_WAIT_MS = 1 << 9, 1 << 10
SEGMENT_STOPPED_BY_SECCOMP, SEGMENT_ATTACHED = 1 << 11, 1 << 12
SEGMENT_PYTHON_FRAMES, SEGMENT_PYTHON_OBJECTS = 1 << 16, 1 << 17
SEGMENT_PYTHON_UNKNOWN_BUILD, SEGMENT_PYTHON_UNKNOWN_ALLOCATOR = 1 << 18, 1 << 19
RECORD_LEAKS, RECORD_GROWTH, RECORD_KINDS = range(3)
READER_GONE = 2
HOLD_NONE, HOLD_BEGUN, HOLD_WAITING = range(3)
HOLD_ASKED_TO_ALLOW_TRACING, HOLD_RELEASED, HOLD_GIVEN_UP = range(3, 6)
BITMAP_PAGE_BYTES, BITMAP_PAGES, MAX_ANCESTORS = 4096, 1 << 18, 32
CELL_HEAP, CELL_COUNTER, CELL_THREAD, CELL_CONTEXT, CELL_HISTOGRAM, CELL_BIN = range(1, 7)
CONTEXT_TYPE, CONTEXT_VALUE = range(2)
HISTOGRAM_SUBMISSIONS, HISTOGRAM_DOMAIN, HISTOGRAM_NAME = range(3)
BIN_X_TYPE, BIN_Y_TYPE, BIN_X, BIN_Y_SUM, BIN_Y_LATEST = range(5)
SPAN_BEGUN, SPAN_UNFINISHED, SPAN_UNTIMED, SPAN_NS, SPAN_LONGEST_NS, SPAN_FIRST_BUCKET = range(6)
SPAN_VALUES = SPAN_FIRST_BUCKET + SPAN_BUCKETS
SPAN_UNMATCHED_END, SPAN_REPEATED_BEGIN, SPAN_PAUSED_INSIDE, SPAN_IMPOSSIBLE_TIME = range(4)
SPAN_ANOMALIES = 4
ENDING_NESTED, ENDING_CROSSED, ENDING_CANCELLED, ENDING_UNFINISHED, ENDING_UNTIMED = range(5)
HEAP_HELD = 4
THREAD_NAME, THREAD_IGNORED = range(2)
HEAP_ALLOCATIONS, HEAP_BYTES, HEAP_FREES, HEAP_FAILURES, HEAP_VALUES = range(5)
SAMPLED_BLOCKS, SAMPLED_BYTES, SAMPLED_TOTALS = range(3)
COUNTER_INCREMENTS, COUNTER_DECREMENTS, COUNTER_VALUES = range(3)
COUNTER_WAS_SET, COUNTER_DESTROYED = 1, 2
MODULE_LOADED, MODULE_UNLOADED = 1, 2
SITE_TRUNCATED = 1
ANY_GENERATED_ADDRESS = 1
RANGE_MAPPING, RANGE_STACK, RANGE_HEAP, RANGE_AGENT = range(1, 5)
RANGE_ENDED = 1 << 3


class Table(IntEnum):
    NAMES = 0
    HEAPS = 1
    COUNTERS = 2
    MODULES = 3
    LOCATIONS = 4
    FRAMES = 5
    SITES = 6
    CELLS = 7
    LANES = 8
    EVENTS = 9
    SAMPLES = 10
    SPANS = 11
    RANGES = 12


class Event(IntEnum):
    ALLOCATE = 1
    FREE = 2
    FREE_AGAIN = 3
    RESIZE = 4
    MOVE_BEGIN = 5
    MOVE_DONE = 6
    MOVE_FAILED = 7
    COUNTER_CREATE = 8
    COUNTER_SET = 9
    COUNTER_DESTROY = 10
    MODULE_LOAD = 11
    MODULE_UNLOAD = 12
    RESET = 13
    RECORD = 14
    ACCESS = 15
    BLOCK_ACCESSES = 16
    TRACE_THREAD = 17
    TRACE_BEGIN = 18
    TRACE_END = 19
    TRACE_COUNTER = 20
    TRACE_METADATA = 21
    TRACE_TEXT = 22
    FORK = 23
    SET_SIZE = 24


class Span(IntEnum):
    TASK = 1
    FUNCTION = 2
    FRAME = 3
    REGION = 4
    EVENT = 5
    SYNC = 6
    MARKER = 7


class Counter(IntEnum):
    U64 = 1
    S64 = 2
    U32 = 3
    S32 = 4
    U16 = 5
    S16 = 6
    FLOAT = 7
    DOUBLE = 8


class Source(IntEnum):
    LOADER = 0
    ITT = 1


class Unobserved(IntEnum):
    NO_ROOM = 0
    CONFINED = 1
    REMOVED = 2


class TableHeader(Structure):
    _fields_ = (
        ("offset", c_uint64),
        ("record_size", c_uint32),
        ("capacity", c_uint32),
        ("count", c_uint64),
        ("refused", c_uint64),
    )


class SegmentHeader(Structure):
    _fields_ = (
        ("magic", c_uint64),
        ("version", c_uint32),
        ("clock", c_uint32),
        ("sample_bytes", c_uint64),
        ("started_stamp", c_uint64),
        ("started_unix_ns", c_uint64),
        ("pid", c_uint32),
        ("parent_pid", c_uint32),
        ("flags", c_uint32),
        ("program", c_uint32),
        ("exit_stamp", c_uint64),
        ("laneless_loss", c_uint64 * 3),
        ("module_loads", c_uint64 * len(Source)),
        ("cut_names", c_uint64),
        ("cut_stacks", c_uint64),
        ("refused_memory", c_uint64),
        ("progress", c_uint64),
        ("reader", c_uint64),
        ("_rest_of_daemons_line", c_uint64 * 6),
        ("tables", TableHeader * MAX_TABLES),
        ("paused", c_uint64),
        ("was_paused", c_uint64),
        ("first_skip_stamp", c_uint64),
        ("exit_cpu", c_uint64),
        ("detachments", c_uint64 * 3),
        ("_rest_of_control_line", c_uint64),
        ("records", c_uint64 * RECORD_KINDS),
        ("unnamed_threads", c_uint64),
        ("span_anomalies", c_uint64 * SPAN_ANOMALIES),
        ("refused_bins", c_uint64),
        ("forbidden_calls", c_uint64),
        ("scan_guide", c_uint64),
        ("exit_hold", c_uint32),
        ("executable", c_uint32),
        ("command_line", c_uint32),
        ("mapping_heap", c_uint32),
        ("unnamed_python_lines", c_uint64),
        ("unnamed_generated_frames", c_uint64),
        ("tmp_device", c_uint64),
        ("tmp_inode", c_uint64),
        ("ranges_waiting_stamp", c_uint64),
        ("_rest_of_last_line", c_uint64 * 7),
    )


class UnobservedCounts(Structure):
    _fields_ = (("processes", c_uint64 * len(Unobserved)),)


class EventRecord(Structure):
    _fields_ = (
        ("stamp", c_uint64),
        ("address", c_uint64),
        ("value", c_uint64),
        ("site", c_uint32),
        ("cpu", c_uint16),
        ("heap", c_uint8),
        ("kind", c_uint8),
    )


class CellRecord(Structure):
    _fields_ = (("kind", c_uint32), ("owner", c_uint32), ("values", c_uint64 * CELL_VALUES))


class HeapRecord(Structure):
    _fields_ = (
        ("name", c_uint32),
        ("shared", c_uint64 * HEAP_VALUES),
        ("held_blocks", c_uint64),
        ("held_bytes", c_uint64),
        ("sampled_live_bytes", c_uint64),
        ("sampled_peak_bytes", c_uint64),
        ("other_totals", c_uint64 * SAMPLED_TOTALS),
    )


class CounterRecord(Structure):
    _fields_ = (
        ("type", c_uint32),
        ("flags", c_uint32),
        ("name", c_uint32),
        ("domain", c_uint32),
        ("base", c_uint64),
        ("shared", c_uint64 * COUNTER_VALUES),
    )


class SpanRecord(Structure):
    _fields_ = (
        ("kind", c_uint32),
        ("owner", c_uint32),
        ("domain", c_uint32),
        ("name", c_uint32),
        ("values", c_uint64 * SPAN_VALUES),
    )


class ModuleRecord(Structure):
    _fields_ = (
        ("state", c_uint32),
        ("source", c_uint32),
        ("path", c_uint32),
        ("build_id_size", c_uint32),
        ("start", c_uint64),
        ("end", c_uint64),
        ("bias", c_uint64),
        ("file_size", c_uint64),
        ("file_mtime_ns", c_uint64),
        ("loads", c_uint64),
        ("build_id", c_uint8 * MAX_BUILD_ID),
        ("loaded_stamp", c_uint64),
        ("unloaded_stamp", c_uint64),
        ("code_start", c_uint64),
        ("code_end", c_uint64),
        ("file", c_uint32),
        ("code_file_offset", c_uint32),
    )


class LocationRecord(Structure):
    _fields_ = (
        ("address", c_uint64),
        ("module", c_uint32),
        ("line", c_uint32),
        ("function", c_uint32),
        ("file", c_uint32),
        ("method", c_uint32),
        ("perf_map_bytes", c_uint32),
    )


class FrameRecord(Structure):
    _fields_ = (("caller", c_uint32), ("location", c_uint32))


class SiteRecord(Structure):
    _fields_ = (
        ("frame", c_uint32),
        ("task", c_uint32),
        ("heap", c_uint16),
        ("flags", c_uint16),
        ("function", c_uint32),
        ("totals", c_uint64 * SAMPLED_TOTALS),
    )


class RangeRecord(Structure):
    _fields_ = (
        ("version", c_uint64),
        ("start", c_uint64),
        ("end", c_uint64),
        ("site", c_uint32),
        ("kind", c_uint16),
        ("flags", c_uint16),
        ("begun_version", c_uint64),
    )


class PageBitmap(Structure):
    _fields_ = (
        ("older", c_uint64),
        ("first_page", c_uint64),
        ("bits", c_uint8 * (BITMAP_PAGES // 8)),
    )


class Ancestor(Structure):
    _fields_ = (("segment_inode", c_uint64), ("before_fork", c_uint64), ("after_fork", c_uint64))


class ScanGuide(Structure):
    _fields_ = (
        ("agent_start", c_uint64),
        ("agent_end", c_uint64),
        ("allocator_start", c_uint64),
        ("allocator_end", c_uint64),
        ("agent_pages", c_uint64),
        ("allocator_pages", c_uint64),
        ("thread_pointer", c_uint64),
        ("stack_pointer", c_uint64),
        ("ancestry_pid", c_uint64),
        ("ancestor_count", c_uint64),
        ("ancestors", Ancestor * MAX_ANCESTORS),
        ("sbrk_pages", c_uint64),
        ("asks_usable_sizes", c_uint64),
    )
