"""Plain snapshots. Every view is a function of these, so live processes and captures look alike.

A capture stores each as an array of its fields in this order. Add a field only at the end, with
a default; any other change needs a new capture version.
"""

from typing import NamedTuple

# Inclusive upper bounds. Each histogram has one more bucket, for everything larger.
SIZE_BOUNDS = tuple(16 * 4**power for power in range(15))
LIFETIME_BOUNDS = tuple(float(f"1e{power}") for power in range(-6, 6))
SPAN_BOUNDS = (
    *(2.5e-7, 1e-6, 2.5e-6, 1e-5, 2.5e-5, 1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01),
    *(0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0),
)

SPAN_ANOMALY_KINDS = ("unmatched_end", "repeated_begin", "paused_inside", "impossible_time")
ANOMALY_KINDS = ("untracked_free", "mismatched_free", "duplicate_allocation")
RECORD_KINDS = ("leaks", "growth")

LATEST_DATE = float(2**33)  # in the year 2242

# Stands for everything past a limit.
OTHER = "other"


class Figures(NamedTuple):
    allocations: int
    allocated_bytes: int
    frees: int
    live_blocks: int
    live_bytes: int
    unverified_blocks: int
    unverified_bytes: int
    peak_bytes: int  # of a site: its live bytes when its heap was at its peak
    temporary_allocations: int
    anomalies: tuple[int, ...]  # by ANOMALY_KINDS
    sizes: tuple[int, ...]
    lifetimes: tuple[int, ...]


class Heap(NamedTuple):
    domain: str
    figures: Figures
    failed_allocations: int
    # The histograms' sums. After a gap they cover only the events that arrived.
    size_sum: int
    lifetime_sum: float
    anomaly_stacks: tuple[int, ...]  # an example for each of ANOMALY_KINDS
    id: int = 0  # in the segment


class Profile(NamedTuple):
    """What LLVM's MemProf keeps of a site. Live blocks count as freed when the snapshot is taken.

    Times are whole milliseconds since the process's start.
    """

    blocks: int
    total_size: int
    least_size: int
    greatest_size: int
    total_lifetime: int
    least_lifetime: int
    greatest_lifetime: int
    allocated_at: int  # this and the next three are of the block that was freed last
    freed_at: int
    allocating_cpu: int
    freeing_cpu: int
    migrations: int
    overlaps: int  # this and the next two compare each block with the one freed before it
    same_allocating_cpu: int
    same_freeing_cpu: int
    total_accesses: int
    least_accesses: int
    greatest_accesses: int
    total_density: int  # accesses per 100 bytes
    least_density: int
    greatest_density: int
    total_lifetime_density: int  # the same per second
    least_lifetime_density: int
    greatest_lifetime_density: int


class Site(NamedTuple):
    domain: str
    stack: int  # the innermost frame in Process.frames; 0 if the stack is unknown
    figures: Figures
    truncated: bool
    profile: Profile | None = None
    accesses_are_counted: bool = False  # otherwise the profile's last nine fields mean nothing
    task: str | None = None  # the innermost ITT task of the allocating thread
    slot: int = 0  # by which the history knows it
    # When its live blocks were allocated, since the process's start. The mean is by bytes.
    mean_birth_ms: int | None = None
    first_birth_ms: int | None = None


class RecordPart(NamedTuple):
    domain: str
    stack: int
    blocks: int
    bytes: int
    task: str | None = None


class Record(NamedTuple):
    kind: str
    seconds: float  # since the process's start, like the next
    baseline_seconds: float
    stack: int  # of the call that asked for it
    complete: bool
    parts: tuple[RecordPart, ...]

    def by_domain(self) -> dict[str, tuple[int, int]]:
        """Blocks and bytes."""
        sums: dict[str, tuple[int, int]] = {}
        for part in self.parts:
            blocks, size = sums.get(part.domain, (0, 0))
            sums[part.domain] = blocks + part.blocks, size + part.bytes
        return sums


class Thread(NamedTuple):
    id: int
    name: str | None
    ignored: bool


class Context(NamedTuple):
    key: str
    value: str | int


class Counter(NamedTuple):
    domain: str
    name: str
    type: str
    value: int | float
    increments: int
    decrements: int
    destroyed: bool
    context: tuple[Context, ...] = ()
    id: int = 0  # in the segment


class Span(NamedTuple):
    id: int  # in the segment
    kind: str
    domain: str
    name: str
    durations: tuple[int, ...]  # by SPAN_BOUNDS
    nanoseconds: int
    longest_nanoseconds: int
    open: int  # once the process has ended, these are unfinished too
    unfinished: int
    untimed: int  # a cancelled wait, or an end before the beginning
    # Of a task that is named by its function. Until that is looked up, `name` is its address.
    location: int | None = None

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
    domain: str
    name: str
    submissions: int
    bins: tuple[Bin, ...]


class Module(NamedTuple):
    path: str
    source: str
    start: int | None
    end: int | None
    build_id: str | None
    loaded: bool
    loads: int
    first_offset: int  # the link-time address of `start`
    file_size: int
    file_mtime_ns: int
    raw_path: bytes  # `path` is for display, and may not name the file
    # The latest of each, in seconds since the process's start.
    loaded_seconds: float | None = None
    unloaded_seconds: float | None = None
    # The link-time range of its code.
    code_start: int = 0
    code_end: int = 0
    code_file_offset: int = 0  # where that range starts in the file; 0 also if it is not known


class Symbol(NamedTuple):
    function: str | None
    file: str | None
    line: int | None


class Location(NamedTuple):
    module: int | None  # an index into Process.modules
    offset: int | None  # the link-time address of a byte of the call instruction
    symbols: tuple[Symbol, ...] | None = None  # innermost first; None until looked up


class Notice(NamedTuple):
    seconds: float  # since the process's start
    kind: str
    domain: str | None
    name: str
    value: int | float | None


class Point(NamedTuple):
    """A moment in a process's history."""

    seconds: float  # since its start
    resident_bytes: int | None
    live_bytes: tuple[int, ...]  # by heap id, like the next
    unverified_bytes: tuple[int, ...]
    # Rising slots of sites in 32 bits each, and what each held, live or unverified, in 64.
    slots: bytes = b""
    held_bytes: bytes = b""
    floor: int = 0  # no site that is left out held more
    follows_gap: bool = False


class Process(NamedTuple):
    id: str
    pid: int
    parent_pid: int
    program: str
    started_at: float
    ended_at: float | None
    sample_bytes: int
    incomplete_reasons: tuple[str, ...]
    events: int
    lost_events: int
    resident_bytes: int | None
    heaps: tuple[Heap, ...]
    sites: tuple[Site, ...]
    counters: tuple[Counter, ...]
    modules: tuple[Module, ...]
    module_loads: dict[str, int]  # by source
    notices: tuple[Notice, ...]
    overflows: dict[str, int]  # by limit: how often it was met
    # The call tree: per frame two 32-bit numbers, its caller's frame and its location.
    frames: bytes
    locations: tuple[Location, ...]
    # Sampled, and some events never arrived: histograms and shares of the peak lack them.
    has_partial_history: bool = False
    exited: bool | None = None  # ended through exit(), not by a signal, _exit or exec
    last_resident_bytes: int | None = None  # of an ended process, when it was last looked at
    visible_pid: int | None = None  # in the daemon's PID namespace
    records: tuple[Record, ...] = ()  # the latest ones, oldest first
    records_made: tuple[int, ...] = ()  # by RECORD_KINDS
    threads: tuple[Thread, ...] = ()  # those that were named or ignored
    collection: str = "on"  # or "paused" or "detached"
    was_paused: bool = False
    user_id: int | None = None  # its segment's owner, which the kernel vouches for
    spans: tuple[Span, ...] = ()
    span_anomalies: tuple[int, ...] = ()  # by SPAN_ANOMALY_KINDS
    histograms: tuple[Histogram, ...] = ()
    history: tuple[Point, ...] = ()
    seconds: float = 0.0  # its age, at its end or when this was taken

    @property
    def running(self) -> bool:
        return self.ended_at is None

    @property
    def complete(self) -> bool:
        return not self.incomplete_reasons

    @property
    def untracked_bytes(self) -> int | None:
        """Resident, but in no block. Domains may lie inside each other, so the largest counts."""
        if self.resident_bytes is None:
            return None
        held = (heap.figures.live_bytes + heap.figures.unverified_bytes for heap in self.heaps)
        return max(0, self.resident_bytes - max(held, default=0))


class Report(NamedTuple):
    taken_at: float
    processes: tuple[Process, ...]
    omitted_processes: int = 0  # ended ones, dropped to bound memory
    hidden_processes: int = 0  # those of other users, which the daemon did not show to this one


def without_certainty(process: Process) -> Process:
    """For a process that may have freed any of its blocks unseen."""

    def doubt(figures: Figures) -> Figures:
        return figures._replace(
            live_blocks=0,
            live_bytes=0,
            unverified_blocks=(figures.unverified_blocks + figures.live_blocks) % 2**64,
            unverified_bytes=(figures.unverified_bytes + figures.live_bytes) % 2**64,
        )

    return process._replace(
        heaps=tuple(heap._replace(figures=doubt(heap.figures)) for heap in process.heaps),
        sites=tuple(site._replace(figures=doubt(site.figures)) for site in process.sites),
    )


def without_addresses(report: Report) -> Report:
    """For readers who must not learn how to defeat a target's ASLR."""

    def hide(process: Process) -> Process:
        modules = tuple(module._replace(start=None, end=None) for module in process.modules)
        return process._replace(modules=modules)

    return report._replace(processes=tuple(map(hide, report.processes)))
