"""A process's sites, as one table of columns.

A site is a call stack that has allocated, within one domain and one ITT task. A process can have
half a million, so they stay columns all the way from the engine to the capture. Ranking, merging
and comparing work on the columns, and only the rows that are shown become `Site` objects.
"""

import dataclasses
import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from collector.arrays import Array, np

# A number that a stored file may not give as negative.
Count = Annotated[int, msgspec.Meta(ge=0)]

# Inclusive upper bounds. Each histogram has one more bucket, for everything larger.
SIZE_BOUNDS = tuple(16 * 4**power for power in range(15))
LIFETIME_BOUNDS = tuple(float(f"1e{power}") for power in range(-6, 6))

ANOMALY_KINDS = ("untracked_free", "mismatched_free", "duplicate_allocation")


class Figures(NamedTuple):
    """What the engine counts for a site or a heap. It mirrors `struct figures` by position."""

    allocations: Count
    allocated_bytes: Count
    frees: Count
    live_blocks: Count
    live_bytes: Count
    # Blocks that were live before a gap in the events, and may have been freed during it.
    unverified_blocks: Count
    unverified_bytes: Count
    peak_bytes: Count  # of a site: its live bytes when its heap was at its peak
    temporary_allocations: Count  # freed before their thread's next allocation
    anomalies: tuple[Count, ...]  # by ANOMALY_KINDS
    sizes: tuple[Count, ...]  # by SIZE_BOUNDS
    lifetimes: tuple[Count, ...]  # by LIFETIME_BOUNDS


class Profile(NamedTuple):
    """What LLVM's MemProf keeps of a site. Live blocks count as freed when the snapshot is taken.

    Times are whole milliseconds since the process's start.
    """

    blocks: Count
    total_size: Count
    least_size: Count
    greatest_size: Count
    total_lifetime: Count
    least_lifetime: Count
    greatest_lifetime: Count
    # These four describe the block that was freed last.
    allocated_at: Count
    freed_at: Count
    allocating_cpu: Count
    freeing_cpu: Count
    migrations: Count  # blocks that were freed on another CPU than they were allocated on
    # These three compare each block with the one that was freed before it.
    overlaps: Count
    same_allocating_cpu: Count
    same_freeing_cpu: Count
    total_accesses: Count
    least_accesses: Count
    greatest_accesses: Count
    total_density: Count  # accesses per 100 bytes
    least_density: Count
    greatest_density: Count
    total_lifetime_density: Count  # accesses per 100 bytes and second
    least_lifetime_density: Count
    greatest_lifetime_density: Count


class Site(NamedTuple):
    """One row of the table. Version 1 of the capture stored the first ten fields, in this order."""

    domain: str
    stack: Count  # the innermost frame in Process.frames; 0 if the stack is unknown
    figures: Figures
    truncated: bool
    profile: Profile | None = None
    accesses_are_counted: bool = False  # otherwise the profile's last nine fields mean nothing
    task: str | None = None  # the innermost ITT task of the allocating thread
    slot: Count = 0  # its number in the engine, by which the history knows it
    # When its live blocks were allocated, since the process's start. The mean is by bytes.
    mean_birth_ms: Count | None = None
    first_birth_ms: Count | None = None
    # What a scan found. The first two include what is lost indirectly.
    lost_blocks: Count | None = None
    lost_bytes: Count | None = None
    indirectly_lost_bytes: Count | None = None
    resident_bytes: Count | None = None


TOTAL_COLUMNS = Figures._fields[: Figures._fields.index("anomalies")]
ANOMALY_COLUMNS = tuple(f"anomalies.{kind}" for kind in ANOMALY_KINDS)
SIZE_COLUMNS = tuple(f"sizes.{bucket}" for bucket in range(len(SIZE_BOUNDS) + 1))
LIFETIME_COLUMNS = tuple(f"lifetimes.{bucket}" for bucket in range(len(LIFETIME_BOUNDS) + 1))
PROFILE_COLUMNS = tuple(f"profile.{field}" for field in Profile._fields)
# These can be unknown for a site. They store each value plus one, so that 0 stands for unknown.
OPTIONAL_COLUMNS = Site._fields[Site._fields.index("mean_birth_ms") :]

_FORMATS: dict[int, Literal["B", "H", "I", "Q"]] = {1: "B", 2: "H", 4: "I", 8: "Q"}
_SLOT_BYTES = 4
_ROWS_AT_ONCE = 2048


def narrowed(values: Array) -> bytes:
    """Stores numbers as a column, in as few bytes each as the largest needs."""
    largest = int(values.max(initial=0))
    return bytes(values.astype(np.min_scalar_type(largest)).data) if largest else b""


@dataclasses.dataclass(frozen=True, repr=False)
class Sites:
    """The table. Iterating over it, or indexing it, makes `Site` objects.

    A column is the bytes of unsigned little-endian integers, each 1, 2, 4 or 8 bytes wide. One that
    is empty or missing is all zeros. `domain` indexes `domains`, and `task` indexes `tasks`.
    """

    slots: bytes = b""  # 32 bits each. Its length gives the number of rows.
    columns: dict[str, bytes] = dataclasses.field(default_factory=dict)
    domains: tuple[str, ...] = ()
    tasks: tuple[str | None, ...] = (None,)
    # The column `function` indexes these: the symbols of the functions that allocated, as realloc.
    functions: tuple[str | None, ...] = (None,)

    def __len__(self) -> int:
        return len(self.slots) // _SLOT_BYTES

    def __iter__(self) -> Iterator[Site]:
        return self.rows(np.arange(len(self))) if self.slots else iter(())

    def __getitem__(self, row: int) -> Site:
        return next(self.rows([row]))

    def _view(self, name: str) -> "memoryview | None":
        stored = self.slots if name == "slot" else self.columns.get(name)
        return memoryview(stored).cast(_FORMATS[len(stored) // len(self)]) if stored else None

    def stored(self, name: str) -> Array:
        """A column as it is stored, without a copy. Arithmetic on it may overflow."""
        view = self._view(name)
        return np.zeros(len(self), np.uint8) if view is None else np.asarray(view)

    def column(self, name: str) -> Array:
        """A column as 64-bit numbers. An optional one has 0 where it is unknown."""
        values = self.stored(name).astype(np.uint64)
        return values - (values > 0) if name in OPTIONAL_COLUMNS else values

    def bytes_in_use(self) -> Array:
        """Each site's live bytes. Of mappings only the resident ones count, if those are known."""
        is_known = self.is_known("resident_bytes")
        return np.where(is_known, self.column("resident_bytes"), self.column("live_bytes"))

    def is_known(self, name: str) -> Array:
        """For each row, whether an optional column has a value."""
        return self.stored(name) > 0

    def values(self, name: str) -> list[int]:
        """A column as it is stored, as a list. This does not load NumPy."""
        view = self._view(name)
        return [0] * len(self) if view is None else view.tolist()

    def in_domain(self, domain: str) -> Array:
        """The rows of one domain."""
        is_wanted = np.array([name == domain for name in self.domains], bool)
        return np.flatnonzero(is_wanted[self.stored("domain")])

    def used_domains(self) -> set[str]:
        return {self.domains[index] for index in set(self.values("domain"))}

    def with_columns(self, columns: Mapping[str, Array], known: "Array | bool" = True) -> "Sites":
        """Sets some columns.

        `known` says in which rows the optional ones among them have a value.
        """
        added = {
            name: narrowed(
                (values.astype(np.uint64) + 1) * known if name in OPTIONAL_COLUMNS else values
            )
            for name, values in columns.items()
        }
        return dataclasses.replace(self, columns=self.columns | added)

    def take(self, rows: Array) -> "Sites":
        """A table of these rows, in this order."""
        taken = {name: narrowed(self.stored(name)[rows]) for name in self.columns}
        return dataclasses.replace(self, slots=self.stored("slot")[rows].tobytes(), columns=taken)

    def rows_of(self, slots: Array) -> tuple[Array, Array]:
        """Finds slots in the table. Gives each one's row, and whether it has one."""
        own = self.stored("slot")
        if not len(own):
            return np.zeros(len(slots), np.intp), np.zeros(len(slots), bool)
        in_order = np.argsort(own, kind="stable")
        rows = in_order[np.searchsorted(own[in_order], slots).clip(max=len(own) - 1)]
        return rows, own[rows] == slots

    def with_slots(self, slots: Array) -> "Sites":
        """A table of exactly these slots. One that this table lacks gets a row of zeros."""
        rows, has_row = self.rows_of(slots)
        stored = (name for name, column in self.columns.items() if column)
        columns = {name: narrowed(self.stored(name)[rows] * has_row) for name in stored}
        return dataclasses.replace(self, slots=slots.astype(np.uint32).tobytes(), columns=columns)

    def without_certainty(self, domain: str | None = None) -> "Sites":
        """Counts the live blocks of one domain as unverified, or else those of all."""
        if not self:
            return self
        rows = slice(None) if domain is None else self.in_domain(domain)
        columns: dict[str, Array] = {}
        for unit in ("blocks", "bytes"):
            live, unverified = self.column(f"live_{unit}"), self.column(f"unverified_{unit}")
            unverified[rows] += live[rows]
            live[rows] = 0
            columns |= {f"live_{unit}": live, f"unverified_{unit}": unverified}
        return self.with_columns(columns)

    def with_tasks_renamed(self, names: Mapping[str | None, str]) -> "Sites":
        return dataclasses.replace(self, tasks=tuple(names.get(task, task) for task in self.tasks))

    def rows(self, rows: "Array | Sequence[int]") -> Iterator[Site]:
        """Makes objects of these rows, in batches so that they need not all exist at once."""
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            yield from self._batch(np.asarray(rows[start : start + _ROWS_AT_ONCE], np.intp))

    def having(self, name: str) -> Iterator[Site]:
        """The sites for which a column is not zero."""
        return self.rows(np.flatnonzero(self.column(name))) if self else iter(())

    def _batch(self, rows: Array) -> Iterator[Site]:
        def listed(name: str) -> list[Any]:
            view = self._view(name)
            return [0] * len(rows) if view is None else np.asarray(view)[rows].tolist()

        def joined(names: Sequence[str]) -> Iterator[tuple[int, ...]]:
            return zip(*map(listed, names), strict=True)

        histograms = map(joined, (ANOMALY_COLUMNS, SIZE_COLUMNS, LIFETIME_COLUMNS))
        fields: list[Iterable[object]] = [
            map(self.domains.__getitem__, listed("domain")),
            listed("stack"),
            map(Figures._make, zip(*map(listed, TOTAL_COLUMNS), *histograms, strict=True)),
            map(bool, listed("truncated")),
            (Profile._make(words) if words[0] else None for words in joined(PROFILE_COLUMNS)),
            map(bool, listed("accesses_are_counted")),
            map(self.tasks.__getitem__, listed("task")),
            listed("slot"),
            *([value - 1 if value else None for value in listed(n)] for n in OPTIONAL_COLUMNS),
        ]
        return map(Site._make, zip(*fields, strict=True))

    @classmethod
    def of(cls, sites: Iterable[Site]) -> "Sites":
        """Makes a table from objects. Raises ValueError or OverflowError if one does not fit."""
        domains: dict[str, int] = {}
        tasks: dict[str | None, int] = {None: 0}
        names = (
            *("slot", "domain", "task", "stack", "truncated", "accesses_are_counted"),
            *(*TOTAL_COLUMNS, *ANOMALY_COLUMNS, *SIZE_COLUMNS, *LIFETIME_COLUMNS),
            *(*PROFILE_COLUMNS, *OPTIONAL_COLUMNS),
        )
        optional_values = operator.attrgetter(*OPTIONAL_COLUMNS)
        no_profile = (0,) * len(PROFILE_COLUMNS)

        def words(site: Site) -> tuple[int, ...]:
            *totals, anomalies, sizes, lifetimes = site.figures
            return (
                *(site.slot, domains.setdefault(site.domain, len(domains))),
                *(tasks.setdefault(site.task, len(tasks)), site.stack),
                *(site.truncated, site.accesses_are_counted, *totals),
                *(*anomalies, *sizes, *lifetimes, *(site.profile or no_profile)),
                *(0 if value is None else value + 1 for value in optional_values(site)),
            )

        pieces: dict[str, list[Array]] = {name: [np.zeros(0, np.uint8)] for name in names}
        remaining = map(words, sites)
        while batch := list(itertools.islice(remaining, _ROWS_AT_ONCE)):
            if any(len(row) != len(names) for row in batch):
                raise ValueError("a site's histograms are incomplete")
            for name, piece in zip(names, np.array(batch, np.uint64).T, strict=True):
                pieces[name].append(piece.astype(np.min_scalar_type(piece.max())))
        slots = np.concatenate(pieces.pop("slot")).astype(np.uint32).tobytes()
        columns = {name: narrowed(np.concatenate(parts)) for name, parts in pieces.items()}
        return cls(slots, columns, tuple(domains), tuple(tasks))

    def check(self) -> None:
        """Raises ValueError unless a table that was read from a file is safe to use."""
        sizes = {0, *(width * len(self) for width in _FORMATS)}
        if len(self.slots) % _SLOT_BYTES or any(len(c) not in sizes for c in self.columns.values()):
            raise ValueError("the columns of its sites differ in length")
        limits = {"domain": len(self.domains), "task": len(self.tasks), "stack": 2**32}
        limits["function"] = len(self.functions)
        for name, limit in limits.items():
            if self and int(self.stored(name).max()) >= limit:
                raise ValueError(f"a site has a {name} that is not listed")
