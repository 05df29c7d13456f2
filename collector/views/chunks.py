"""Joins the many small pieces of a large report into chunks that are worth a write each."""

from collections.abc import Iterable, Iterator

_CHUNK_BYTES = 1 << 18


def in_chunks(pieces: Iterable[bytes]) -> Iterator[bytes]:
    chunk = bytearray()
    for piece in pieces:
        chunk += piece
        if len(chunk) >= _CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    if chunk:
        yield bytes(chunk)
