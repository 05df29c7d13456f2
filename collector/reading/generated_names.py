"""Names a process's locations in generated code, from Intel's JIT API or from its perf map.

Once a location has a name it keeps it, since the agent makes a new location when other code comes
to lie at the same address.
"""

import contextlib
import time
from collections.abc import Callable, Sequence
from ctypes import sizeof

from collector import layout
from collector.base.threads import live_folder
from collector.layout import LocationRecord, Table
from collector.model import (
    NODE_INTERPRETED_FRAMES,
    RUNTIME_FLAGS,
    Location,
    Module,
    Process,
    Symbol,
)
from collector.reading.perf_map import PerfMapSearch
from collector.reading.perf_map_file import PerfMapFile
from collector.ring import Segment, SegmentError

# All perf maps together may take this share of the daemon's time, and at most this long at once.
_SHARE_OF_TIME, _MOST_SECONDS = 0.1, 1.0
_LEAST_SECONDS = 0.001
# The agent makes fewer locations in generated code than this, and nests fewer methods.
_MOST_LOCATIONS, _MOST_METHODS = 1 << 17, 8
_MOST_SETTINGS_BYTES = 1 << 20


def _reported_symbols(segment: Segment, method: int) -> tuple[Symbol, ...]:
    """Decodes a location record's `method`."""
    numbers = [int(word) for word in segment.raw_name(method).split() if word.isdigit()]
    methods = zip(*[iter(numbers[: 3 * _MOST_METHODS])] * 3, strict=False)
    return tuple(
        Symbol(segment.name(function), segment.name(file) if file else None, line or None)
        for function, file, line in methods
    )


class _Budget:
    """The time that is left for searching perf maps. One is shared by all processes."""

    def __init__(self) -> None:
        self._seconds, self._counted_at = _MOST_SECONDS, time.monotonic()

    def seconds_left(self) -> float:
        now = time.monotonic()
        earned = (now - self._counted_at) * _SHARE_OF_TIME
        self._seconds, self._counted_at = min(_MOST_SECONDS, self._seconds + earned), now
        return self._seconds

    def spend(self, seconds: float) -> None:
        self._seconds = max(-_MOST_SECONDS, self._seconds - seconds)


_budget = _Budget()


class GeneratedNames:
    def __init__(self, segment: Segment, visible_pid: Callable[[], int | None]) -> None:
        self._segment, self._visible_pid = segment, visible_pid
        self._file, self._search = PerfMapFile(segment), PerfMapSearch()
        self._seen = 1  # how many locations have been looked at; the first stands for none
        self._unwritten: list[int] = []  # those whose records the agent was still writing
        self._symbols: dict[int, tuple[Symbol, ...]] = {}  # of each generated one, by its id
        self._given: tuple[Location, ...] | None = None
        self._named: tuple[Location, ...] = ()
        self._flags: set[str] = set()
        self._has_ended = self._has_read_flags = False
        self.has_news = False  # set whenever the perf map has given names, for a cache to clear

    def learn(self, earlier: Process) -> None:
        """Takes over the names that an earlier daemon found, since the map may be gone by now."""
        self._flags.update(earlier.runtime_flags)
        for id_, location in enumerate(earlier.locations):
            if location.language == "generated" and location.symbols:
                self._symbols[id_] = location.symbols
        self._given = None

    @property
    def runtime_flags(self) -> tuple[str, ...]:
        seen = {NODE_INTERPRETED_FRAMES} if self._search.names_interpreted_code else set()
        return tuple(sorted(self._flags | seen))

    def _read_flags(self) -> None:
        """A runtime also takes flags from variables, such as JAVA_TOOL_OPTIONS."""
        self._has_read_flags = True
        settings = self._segment.raw_name(self._segment.header.command_line)
        if pid := self._visible_pid():
            for name in ("cmdline", "environ"):
                with contextlib.suppress(OSError), (live_folder(pid) / name).open("rb") as file:
                    settings += file.read(_MOST_SETTINGS_BYTES)
        self._flags.update(flag for flag in RUNTIME_FLAGS if flag.encode() in settings)

    def _take_in(self, ids: list[int]) -> None:
        records, self._unwritten = self._segment.table_bytes(Table.LOCATIONS), []
        for id_ in ids:
            record = LocationRecord.from_buffer_copy(records, id_ * sizeof(LocationRecord))
            if not record.address:
                self._unwritten.append(id_)
            elif id_ not in self._symbols and len(self._symbols) < _MOST_LOCATIONS:
                self._symbols[id_] = _reported_symbols(self._segment, record.method)
                if not record.method and record.address != layout.ANY_GENERATED_ADDRESS:
                    self._search.seek(id_, record.address, record.perf_map_bytes)
                self._given = None
        if self._symbols and not self._has_read_flags:
            self._read_flags()

    def has_unread_locations(self) -> bool:
        """Whether a process that has generated code has locations that `named` has not seen."""
        if self._segment.record_count(Table.LOCATIONS) <= self._seen:
            return False
        try:
            return bool(self._segment.current_header().tmp_inode)
        except SegmentError:  # the next read of its tables reports the damage
            return False

    def note_end(self) -> None:
        """Says that the process has ended, so that the next search is the last."""
        self._has_ended = True

    def search_perf_map(self) -> None:
        """Goes on with the search for the names that are missing. It is cheap if nothing is new."""
        if not self._search.is_seeking:
            return
        if self._file.refresh(self._visible_pid()):
            self._search.start_over()
        began = time.monotonic()
        # Half is left for the other processes, and even an empty budget lets a small map be read.
        seconds = (
            _MOST_SECONDS if self._has_ended else max(_LEAST_SECONDS, _budget.seconds_left() / 2)
        )
        if self._file.descriptor is not None:
            with contextlib.suppress(OSError):
                self._search.advance(
                    self._file.descriptor, began + seconds, is_final=self._has_ended
                )
        _budget.spend(time.monotonic() - began)
        if found := self._search.found:
            self._symbols |= {id_: (symbol,) for id_, symbol in found.items()}
            self._search.found, self._given = {}, None
            self.has_news = True

    def named(
        self, locations: tuple[Location, ...], modules: Sequence[Module]
    ) -> tuple[Location, ...]:
        """The same locations, with what is known of those in generated code."""
        # A module that was reported through ITT without a file is a range of generated code.
        ranges = {i for i, m in enumerate(modules) if m.source == "itt" and not m.file_size}

        def is_generated(id_: int) -> bool:
            return id_ < len(locations) and (
                locations[id_].language == "generated" or locations[id_].module in ranges
            )

        new = (*self._unwritten, *range(self._seen, len(locations)))
        self._seen = max(self._seen, len(locations))
        if ids := list(filter(is_generated, new)):
            self._take_in(ids)
        self.search_perf_map()
        if not self._symbols:
            return locations
        if locations is not self._given:
            named = list(locations)
            for id_ in filter(is_generated, self._symbols):
                symbols = self._symbols[id_]
                module, offset, *_ = (None, None) if symbols else locations[id_]
                named[id_] = Location(module, offset, symbols, "generated")
            self._given, self._named = locations, tuple(named)
        return self._named

    def close(self) -> None:
        self._file.close()
