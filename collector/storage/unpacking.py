"""Limits how much a capture may unpack to, so that a small file cannot fill the reader's memory.

The limits grow with the file's own size. Version 1 cannot compress a real report well enough to
pass them, and the writer of version 2 pads a capture that would.
"""

from collector.base.text import size

FREE_BYTES, BYTES_PER_FILE_BYTE = 16 << 20, 100
# A record is one of msgpack's arrays. Each becomes an object of 70 bytes or more.
FREE_RECORDS, RECORDS_PER_FILE_BYTE = 1_000_000, 4

# The bytes with which no array can start.
_OTHER_BYTES = bytes(set(range(256)) - {*range(0x90, 0xA0), 0xDC, 0xDD})


class TooLargeError(Exception):
    pass


class Tally:
    """Counts what a capture holds, while it is written or read."""

    def __init__(self, file_size: int | None = None) -> None:
        """With `file_size`, a count that passes the limit for such a file raises TooLargeError."""
        self._file_size = file_size
        self._bytes = self._records = 0

    def least_file_size(self) -> int:
        """The size of the smallest file that may hold what has been counted."""
        return 1 + max(
            (self._bytes - FREE_BYTES) // BYTES_PER_FILE_BYTE,
            (self._records - FREE_RECORDS) // RECORDS_PER_FILE_BYTE,
        )

    def _check(self) -> None:
        if self._file_size is not None and self.least_file_size() > self._file_size:
            most_bytes = FREE_BYTES + BYTES_PER_FILE_BYTE * self._file_size
            most_records = FREE_RECORDS + RECORDS_PER_FILE_BYTE * self._file_size
            raise TooLargeError(
                f"it unpacks to more than {size(most_bytes)} or {most_records:,} records, "
                f"the limit for a capture of {size(self._file_size)}"
            )

    def add_bytes(self, count: int) -> None:
        self._bytes += count
        self._check()

    def add_records_in(self, packed: bytes) -> None:
        """Counts every byte that could start an array, which needs no object to be made."""
        self._records += len(packed.translate(None, _OTHER_BYTES))
        self._check()
