from typing import final

def read_tsc() -> int: ...

@final
class Reader:
    """Maps a segment and folds its events. Any thread may call it; no call holds the GIL."""

    def __new__(
        cls,
        descriptor: int,
        size: int,
        lanes: tuple[int, int, int],
        events: tuple[int, int, int],
        size_bounds: bytes,
        lifetime_bounds: bytes,
        most_blocks: int,
        /,
    ) -> Reader:
        """`lanes` and `events` are each a table's offset, record size and capacity."""

    def drain(self, budget: int = ..., /) -> int:
        """Makes one pass over the lanes, and returns how many events it folded."""

    def snapshot(
        self, site_detail: int, /
    ) -> tuple[bytes, bytes, bytes, int, int, int, bool, bool, str | None]:
        """The fields of `Folded`, with heaps, sites and notices still packed."""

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

    def stop(self) -> None: ...
