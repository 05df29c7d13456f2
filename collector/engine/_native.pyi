from typing import final

_Region = tuple[int, int, int]

def read_tsc() -> int: ...
def set_allowance(block_bytes: int, sites: int, /) -> None:
    """Bounds the memory that all readers together take for blocks and sites."""

def set_spool(descriptor: int, /) -> int:
    """Where all readers append a timeline's events, or -1. Returns the errno of a failed write."""

@final
class Reader:
    """Maps a segment and folds its events. Any thread may call it; no call holds the GIL."""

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
        """Makes one pass over the lanes, and returns how many events it folded."""

    def snapshot(
        self, site_detail: int, end_stamp: int = 0, end_cpu: int = -1, /
    ) -> tuple[bytes, bytes, bytes, bytes, bytes, bytes]:
        """The arrays of snapshot.h: account, heaps, sites, notices, lanes and records.

        With `end_stamp`, the sites' profiles take in their live blocks as if freed then.
        """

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

    def restore_blocks(self, blocks: bytes, accesses: bytes, /) -> None: ...
    def sampled_sites(self, site_detail: int, /) -> bytes:
        """An array of sample_scan.h's records."""

    def site_rows(self, site_detail: int, /) -> bytes:
        """An array of site_rows.h's records."""

    def lag(self) -> float:
        """Seconds since the moment up to which every event has been folded."""

    def read_words(self, offset: int, size: int, /) -> bytes:
        """Copies part of the segment without tearing any 64-bit word."""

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
