from typing import final

_Region = tuple[int, int, int]

PACKED_SIZE_BITS: int

def keep_departures() -> None:
    """Makes readers remember the freed blocks that a forked child may hold; see departures.h."""

def read_tsc() -> int: ...
def set_allowance(block_bytes: int, site_bytes: int, /) -> None:
    """Bounds the memory that all readers together take for blocks and sites."""

def set_spool(descriptor: int, /) -> int:
    """Where all readers append a timeline's events, or -1. Returns the errno of a failed write."""

def pack_site(site: bytes, /) -> bytes:
    """Turns a `struct site` into a packed record."""

# Both take a call tree's frames, its locations' bytes end to end, and where each location's start.
def hash_stacks(tree: tuple[bytes, ...], skips_repeats: bool, /) -> bytes:
    """For each frame, a 64-bit hash of the 64-bit words of its callers' locations and its own."""

def spell_stacks(
    tree: tuple[bytes, ...], stacks: bytes, outermost_first: bool, most_bytes: int, /
) -> list[bytes]:
    """Joins the bytes of each stack's locations. It stops after the stack that passes the limit."""

@final
class Reader:
    """Maps a segment and applies its events. Any thread may call it; no call holds the GIL."""

    def __new__(
        cls,
        descriptor: int,
        size: int,
        lanes: _Region,
        events: _Region,
        heaps: _Region,
        sites: _Region,
        samples: _Region,
        size_bounds: bytes,
        lifetime_bounds: bytes,
        most_blocks: int,
        ms_per_tick_times_2_64: int,
        /,
    ) -> Reader:
        """A region is a table's offset, record size and capacity, or zeros if there is none."""

    def drain(self, budget: int = ..., /) -> int:
        """Makes one pass over the lanes, and returns how many events it applied."""

    def snapshot(self, is_whole: bool, /) -> tuple[bytes, bytes, bytes, bytes, bytes, bytes]:
        """The arrays of snapshot.h: account, heaps, sites, notices, lanes and records."""

    def snapshot_in_columns(
        self, end_stamp: int, end_cpu: int, is_last: bool, /
    ) -> tuple[bytes, bytes, tuple[int, list[bytes]], bytes, bytes, bytes]:
        """A whole snapshot whose sites are their count and the columns of site_columns.h.

        With `is_last`, the ledger then forgets the sites that hold nothing, to make room.
        """

    def tidy(self) -> None:
        """Packs the sites that hold nothing, which gives their memory back to the allowance."""

    def restore(
        self,
        account: bytes,
        heaps: bytes,
        sites: bytes,
        notices: bytes,
        lanes: bytes,
        records: bytes,
        /,
    ) -> bool:
        """Continues from an earlier reader's snapshot, unless the lanes were read further since."""

    def blocks(self, shard: int, /) -> tuple[bytes, bytes]:
        """The blocks, and their counts of accesses."""

    def pack_blocks(self, into: memoryview, /) -> int:
        """Fills a buffer with a word for each live block of malloc, sorted. Returns how many.

        A word is the block's address, above PACKED_SIZE_BITS for its size. A size that does not fit
        has all those bits set.
        """

    def look_up_blocks(self, addresses: bytes, /) -> bytes | None:
        """Three words for each address of a live block of malloc: its size, its site's slot and its
        stamp. For any other address all three are -1. None if the reader is closed."""

    def blocks_between(self, first: int = ..., last: int = ..., /) -> bytes | None:
        """The blocks of malloc that were live at some moment between two stamps, around a fork.

        Each is a `struct departure`. By default, those that were live at any fork. The result is
        None if some may be missing.
        """

    def restore_blocks(self, blocks: bytes, accesses: bytes, /) -> None: ...
    def sampled_sites(self) -> bytes:
        """An array of sample_scan.h's records."""

    def ages(self, slots: bytes, period_ends: bytes, /) -> bytes:
        """The answer to ages.h's query."""

    def site_rows(self) -> bytes:
        """An array of site_rows.h's records."""

    def lag(self) -> float:
        """Seconds since the moment up to which every event has been applied."""

    def read_words(self, offset: int, size: int, /) -> bytes:
        """Copies part of the segment without tearing any 64-bit word."""

    def newest_stamp(self) -> int:
        """The stamp of the latest event of a heap that was read, or 0."""
    def damage(self) -> str | None:
        """Why draining has stopped, if it has."""

    def close(self) -> None:
        """Tells the agent that nobody reads any more, and frees everything."""

@final
class Pump:
    def __new__(cls, turn_events: int, shortest_nap_ns: int, longest_nap_ns: int, /) -> Pump: ...
    def add(self, reader: Reader, /) -> None: ...
    def remove(self, reader: Reader, /) -> None: ...
    def run(self) -> None:
        """Drains the readers until `stop` is called."""

    def stalled_seconds(self) -> float:
        """Since `run` last got on with its work."""

    def stop(self) -> None: ...

def survey_pages(
    pagemap: int,
    deadline_ns: int,
    reader: Reader | None,
    areas: bytes,
    range_records: bytes,
    block_starts: bytes | memoryview,
    block_sizes: bytes | memoryview,
    capacities: bytes,
    header: int,
    malloc_heap: int,
    python_heap: int,
    young_stamp: int,
    zone_cells: int,
    pins_what_is_below: bool,
    /,
) -> tuple[bytes, bytes, bytes, bytes]:
    """Runs the survey of resident/survey.h, and gives its `places`, `use` and two arrays of sites.

    Raises OSError if the process has ended, or the deadline has passed.
    """
