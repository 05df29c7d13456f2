"""Snapshots of processes, as plain data. Every view is a function of a snapshot, so a live process
and a capture look alike.

A capture stores each of these records as an array of its fields, in the order given here. So add a
field only at the end, with a default. Any other change needs a new version of the capture.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from collector.parts import Memory, ProgramTotal, Resident
from collector.sites import Count, Figures, Sites

# Inclusive upper bounds, in seconds. A histogram has one more bucket, for everything longer.
SPAN_BOUNDS = (
    *(2.5e-7, 1e-6, 2.5e-6, 1e-5, 2.5e-5, 1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01),
    *(0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0),
)

SPAN_ANOMALY_KINDS = ("unmatched_end", "repeated_begin", "paused_inside", "impossible_time")
RECORD_KINDS = ("leaks", "growth")

# How a scan knew the blocks. With REACHABILITY it knew all of them, and so finds every lost one.
# With UNREFERENCED it knew only some, and finds those to which no other memory points.
REACHABILITY, UNREFERENCED = "reachability", "unreferenced"
MOST_LOST_SIZES = 200

# Python's frames and the `python` domain; its frames, while malloc has all its objects; its frames,
# while its small objects go unseen; and neither.
PYTHON_OBJECTS, PYTHON_FRAMES = "objects", "frames"
PYTHON_UNKNOWN_ALLOCATOR, PYTHON_UNKNOWN_BUILD = "unknown_allocator", "unknown_build"

# Flags without which node and the JVM hide some of their functions from a stack.
NODE_INTERPRETED_FRAMES = "--interpreted-frames-native-stack"
JVM_FRAME_POINTERS = "-XX:+PreserveFramePointer"
RUNTIME_FLAGS = (NODE_INTERPRETED_FRAMES, JVM_FRAME_POINTERS)

LATEST_DATE = float(2**33)  # in the year 2242; a stored date past it is damage

# The name under which everything is counted that a limit has kept from having its own.
OTHER = "other"

# The domains that need no annotation. They never count the same byte.
MALLOC_DOMAIN, PYTHON_DOMAIN, MAPPING_DOMAIN = "malloc", "python", "mmap"
# Sampling and blocks that are allocated between two looks make less than this seem untouched.
_NOTABLE_UNTOUCHED_BYTES = 1 << 20


class Heap(NamedTuple):
    """All the blocks of one domain in one process."""

    domain: str
    figures: Figures
    failed_allocations: Count
    # The sums of the values in the two histograms. After a gap they cover only the events that
    # arrived.
    size_sum: Count
    lifetime_sum: float
    anomaly_stacks: tuple[Count, ...]  # the stack of an example of each of ANOMALY_KINDS
    id: Count = 0  # in the segment
    # Its blocks are the program's mappings and threads' stacks. They are never left to sampling.
    has_mappings: bool = False


class RecordPart(NamedTuple):
    """One site's blocks in a record."""

    domain: str
    stack: Count
    blocks: Count
    bytes: Count
    task: str | None = None


class Record(NamedTuple):
    """The unfreed blocks that were allocated since a baseline, as a program asked through ITT."""

    kind: str
    # When it was taken, and when its baseline was set, in seconds since the process's start.
    seconds: float
    baseline_seconds: float
    stack: Count  # of the call that asked for it
    complete: bool
    parts: tuple[RecordPart, ...]

    def by_domain(self) -> dict[str, tuple[int, int]]:
        """The record's blocks and bytes in each domain."""
        sums: dict[str, tuple[int, int]] = {}
        for part in self.parts:
            blocks, size = sums.get(part.domain, (0, 0))
            sums[part.domain] = blocks + part.blocks, size + part.bytes
        return sums


class Thread(NamedTuple):
    """A thread that the program has named or ignored through ITT."""

    id: Count
    name: str | None
    ignored: bool


class Context(NamedTuple):
    """A fact that the program has bound to a counter, such as its unit."""

    key: str
    value: str | Count


class Counter(NamedTuple):
    """An ITT counter."""

    domain: str
    name: str
    type: str
    value: int | float
    increments: Count
    decrements: Count
    destroyed: bool
    context: tuple[Context, ...] = ()
    id: Count = 0  # in the segment


class Span(NamedTuple):
    """The statistics of all ITT tasks, frames, waits or markers of one kind and name."""

    id: Count  # in the segment
    kind: str
    domain: str
    name: str
    durations: tuple[Count, ...]  # by SPAN_BOUNDS
    nanoseconds: Count
    longest_nanoseconds: Count
    open: Count  # once the process has ended, these are unfinished too
    unfinished: Count
    untimed: Count  # a cancelled wait, or an end before the beginning
    # Set for a task that is named by a function. Until the function is looked up, `name` is its
    # address.
    location: Count | None = None

    @property
    def ended(self) -> int:
        return sum(self.durations)

    @property
    def is_used(self) -> bool:
        return bool(self.ended or self.open or self.unfinished or self.untimed)


class Bin(NamedTuple):
    x: int | float
    y: int | float  # summed over the submissions
    latest_y: int | float


class Histogram(NamedTuple):
    """An ITT histogram, which the program fills itself."""

    domain: str
    name: str
    submissions: Count
    bins: tuple[Bin, ...]


class Module(NamedTuple):
    """An executable, a library, or a range of code that the program has reported through ITT."""

    path: str
    source: str
    start: Count | None
    end: Count | None
    build_id: str | None
    loaded: bool
    loads: Count
    first_offset: Count  # the link-time address of `start`
    file_size: Count
    file_mtime_ns: Count
    raw_path: bytes  # for opening the file; `path` is only for display
    # When it was last loaded and last unloaded, in seconds since the process's start.
    loaded_seconds: float | None = None
    unloaded_seconds: float | None = None
    # The link-time range of its code.
    code_start: Count = 0
    code_end: Count = 0
    code_file_offset: Count = 0  # where that range starts in the file; 0 also if it is not known


class Symbol(NamedTuple):
    function: str | None
    file: str | None
    line: Count | None


class Location(NamedTuple):
    """A place in the code, to which frames of the call tree refer. It is of one of three kinds.

    native      an address in a module: `module` and `offset`, whose `symbols` are looked up later
    generated   an address in code that was made at run time: no module, and `symbols` if named
    python      a function with its file and line, which is only `symbols`
    """

    module: Count | None  # an index into Process.modules
    offset: Count | None  # the link-time address of a byte of the call instruction
    symbols: tuple[Symbol, ...] | None = None  # innermost first; None until looked up
    language: Literal["native", "generated", "python"] = "native"


class OmittedSites(NamedTuple):
    """The sums of the sites that `--top` has left out."""

    sites: Count
    live_blocks: Count
    live_bytes: Count
    allocations: Count
    allocated_bytes: Count


class Notice(NamedTuple):
    """A recent event of a counter or a module."""

    seconds: float  # since the process's start
    kind: str
    domain: str | None
    name: str
    value: int | float | None


class Point(NamedTuple):
    """A moment in a process's history."""

    seconds: float  # since its start
    resident_bytes: Count | None
    # These two have a value for each heap, by its id.
    live_bytes: tuple[Count, ...]
    unverified_bytes: tuple[Count, ...]
    # The largest sites, as two arrays. The first has their slots in rising order, in 32 bits each.
    # The second has what each held, live or unverified, in 64 bits.
    slots: bytes = b""
    held_bytes: bytes = b""
    floor: Count = 0  # no site that is left out held more
    follows_gap: bool = False
    allocations: Count | None = None  # how many the process had made by then, in all its heaps
    resident: Resident | None = None
    program: ProgramTotal | None = None  # set if its program had other processes too


class Waits(NamedTuple):
    """Sums over a site's latest frees, in milliseconds. engine/waits.h says which frees count."""

    frees: float = 0
    # When the first and the last were made, since the process's start.
    first_ms: float = 0
    last_ms: float = 0
    first_live_bytes: float = 0  # what the site held after the first
    times: float = 0  # each counted from the first
    waits: float = 0
    squared_times: float = 0
    squared_waits: float = 0
    products: float = 0  # of each time and its wait


class Ages(NamedTuple):
    """How old one site's live blocks are, and how long its freed ones lived, in seconds."""

    blocks: int
    bytes: int
    mean_age: float  # by bytes
    oldest_age: float
    mean_lifetime: float  # 0 if no block was freed, or if that is not known
    longest_lifetime: float  # infinite if it is not known
    # The live blocks by the period in which they were allocated. Empty if that is not known.
    bytes_by_period: Sequence[float] = ()
    mean_birth_by_period: Sequence[float] = ()
    waits: Waits = Waits()
    heap: int | None = None  # its id


Evidence = Literal["survivors", "steps", "rising_level", "doubling", "backlog"]


class Finding(NamedTuple):
    """The judgement that a site is a leak suspect."""

    slot: Count
    evidence: Evidence
    grown_bytes: Count
    seconds: float  # over which it grew
    until_seconds: float  # the process's age at the end of that time
    was_freed_at_end: bool = False  # only then, as a runtime frees all its objects


class LostSize(NamedTuple):
    """The lost blocks of one size and one C++ class."""

    size: Count
    blocks: Count
    type: str | None = None  # None unless the blocks start with the address of a vtable
    directly_lost_blocks: Count = 0


class LostSite(NamedTuple):
    """What a scan charges to one site. It becomes a part of that site's row."""

    slot: Count
    lost_blocks: Count
    lost_bytes: Count
    indirectly_lost_bytes: Count


class Scan(NamedTuple):
    """What a search for lost blocks has found. A block is lost if no pointer reaches it."""

    taken_at: float
    method: str  # REACHABILITY or UNREFERENCED
    paused_seconds: float
    # These two include the blocks that are lost indirectly, which only other lost blocks reach.
    lost_blocks: Count
    lost_bytes: Count
    indirectly_lost_bytes: Count
    sizes: tuple[LostSize, ...] = ()  # at most MOST_LOST_SIZES
    # All the blocks that it looked at.
    examined_blocks: Count | None = None
    examined_bytes: Count | None = None
    # What the user's rules have taken out of the lost blocks.
    suppressed_blocks: Count = 0
    suppressed_bytes: Count = 0
    is_estimate: bool = False  # the counts were scaled up from samples
    notes: tuple[str, ...] = ()  # sentences about what it could not see


class Process(NamedTuple):
    """A snapshot of one process."""

    id: str
    pid: Count
    parent_pid: Count
    program: str
    started_at: float
    ended_at: float | None
    sample_bytes: Count
    incomplete_reasons: tuple[str, ...]
    events: Count
    lost_events: Count
    resident_bytes: Count | None
    heaps: tuple[Heap, ...]
    sites: Sites
    counters: tuple[Counter, ...]
    modules: tuple[Module, ...]
    module_loads: dict[str, Count]  # by source
    notices: tuple[Notice, ...]
    overflows: dict[str, Count]  # by limit: how often it was met
    # The call tree: per frame two 32-bit numbers, its caller's frame and its location.
    frames: bytes
    locations: tuple[Location, ...]
    # True for a sampled process if some samples' events never arrived. Its histograms and its
    # sites' shares of the peak then lack those samples.
    has_partial_history: bool = False
    exited: bool | None = None  # ended through exit(), not by a signal, _exit or exec
    last_resident_bytes: Count | None = None  # of an ended process, when it was last looked at
    visible_pid: Count | None = None  # in the daemon's PID namespace
    records: tuple[Record, ...] = ()  # the latest ones, oldest first
    records_made: tuple[Count, ...] = ()  # by RECORD_KINDS
    threads: tuple[Thread, ...] = ()  # those that were named or ignored
    collection: str = "on"  # or "paused" or "detached"
    was_paused: bool = False
    user_id: Count | None = None  # its segment's owner, which the kernel vouches for
    spans: tuple[Span, ...] = ()
    span_anomalies: tuple[Count, ...] = ()  # by SPAN_ANOMALY_KINDS
    histograms: tuple[Histogram, ...] = ()
    history: tuple[Point, ...] = ()
    seconds: float = 0.0  # its age, at its end or when this was taken
    omitted_sites: OmittedSites | None = None
    executable: str | None = None  # the base name of the file that it runs, if that is known
    # The next two are set when it ends. A helper was forked or started by its own program.
    is_helper: bool = False
    end_order: tuple[int, ...] = ()  # sorts processes by their ends, whatever the wall clock did
    scan: Scan | None = None  # the latest
    # Its leak suspects. The daemon judges them, since only it knows the age of every block. None
    # if they were not judged, as in a capture of version 1.
    findings: tuple[Finding, ...] | None = None
    # How much more its cgroup may use. It is read only while a process with suspects runs.
    cgroup_free_bytes: Count | None = None
    # Set if it ended without exit() while no daemon was watching. It is the latest time at which
    # it is known to have run, and `ended_at` is then only when a daemon found it gone.
    last_seen_at: float | None = None
    # Set only in the outline of a post-mortem that has not been opened: what it left unfreed.
    post_mortem_bytes: Count | None = None
    # When `attach` began to record it. Its older blocks are in no figure.
    attached_at: float | None = None
    # What is recorded of its Python interpreter, as one of the four PYTHON_ values. None if no
    # interpreter was seen, or if --no-python was given.
    python: str | None = None
    # Those of RUNTIME_FLAGS that it is known to have. Empty until it has generated code.
    runtime_flags: tuple[str, ...] = ()
    # Its parts add up to `resident_bytes`, or to `last_resident_bytes` once it has ended.
    memory: Memory | None = None

    def is_named(self, name: str) -> bool:
        """Whether a name that a user gave is this process's program, or its executable."""
        return name in (self.program, self.executable)

    @property
    def running(self) -> bool:
        return self.ended_at is None

    @property
    def complete(self) -> bool:
        return not self.incomplete_reasons

    @property
    def mapping_domain(self) -> str | None:
        """The name of the domain that has its mappings and its threads' stacks, if it has any."""
        return next((heap.domain for heap in self.heaps if heap.has_mappings), None)

    def is_estimated(self, domain: str) -> bool:
        return bool(self.sample_bytes) and domain != self.mapping_domain

    @property
    def untracked_bytes(self) -> int | None:
        """The resident bytes that are in no block of an allocator.

        An annotated domain may lie inside another, so it is not added: the larger one counts.
        """
        if self.resident_bytes is None:
            return None
        held = {
            heap.domain: heap.figures.live_bytes + heap.figures.unverified_bytes
            for heap in self.heaps
            if not heap.has_mappings
        }
        built_in = held.pop(MALLOC_DOMAIN, 0) + held.pop(PYTHON_DOMAIN, 0)
        if self.memory and self.memory.untouched_bytes >= _NOTABLE_UNTOUCHED_BYTES:
            built_in = min(built_in, self.memory.resident.parts.heap_used)
        return max(0, self.resident_bytes - max(built_in, 0, *held.values()))


class Report(NamedTuple):
    """Snapshots of several processes, taken at about the same time."""

    taken_at: float
    processes: tuple[Process, ...]
    omitted_processes: Count = 0  # ended ones, dropped to bound memory
    hidden_processes: Count = 0  # those of other users, which the daemon did not show to this one
    # How many had events but got no segment, for each cause in layout.Unobserved.
    unobserved_processes: tuple[Count, ...] = ()


def without_certainty(process: Process, domain: str | None = None) -> Process:
    """Counts live blocks as unverified, whose frees may have gone unseen: one domain's, or all."""

    def doubt(figures: Figures) -> Figures:
        return figures._replace(
            live_blocks=0,
            live_bytes=0,
            unverified_blocks=(figures.unverified_blocks + figures.live_blocks) % 2**64,
            unverified_bytes=(figures.unverified_bytes + figures.live_bytes) % 2**64,
        )

    return process._replace(
        heaps=tuple(
            heap._replace(figures=doubt(heap.figures)) if domain in (None, heap.domain) else heap
            for heap in process.heaps
        ),
        sites=process.sites.without_certainty(domain),
    )


def without_addresses(report: Report) -> Report:
    """Hides where the modules are loaded, which would tell a reader how to defeat ASLR."""

    def hide(process: Process) -> Process:
        modules = tuple(module._replace(start=None, end=None) for module in process.modules)
        return process._replace(modules=modules)

    return report._replace(processes=tuple(map(hide, report.processes)))
