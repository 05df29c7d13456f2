"""Encodes pprof's samples from columns. The protobuf library would need an object for each.

A varint holds 7 bits in each byte, and may be longer than its value needs. Here all the values of a
column get the same length, so everything in a sample but its stack is a row of a matrix of bytes.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from collector.arrays import Array, np

# A field's first byte is its number times 8, plus 0 for a varint or 2 for bytes after their length.
_SAMPLE = b"\x12"  # of a Profile
_LOCATION_IDS, _VALUES, _LABEL = b"\x0a", b"\x12", b"\x1a"  # of a Sample
_KEY, _TEXT = b"\x08", b"\x10"  # of a Label


def varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def _varints(numbers: Array) -> Array:
    length = len(varint(int(numbers.max())))
    shifts = np.arange(0, 7 * length, 7, dtype=np.uint64)
    matrix = (numbers.astype(np.uint64)[:, None] >> shifts).astype(np.uint8) | 0x80
    matrix[:, -1] &= 0x7F
    return matrix


def _joined(rows: int, *parts: "bytes | Array") -> Array:
    """Puts matrices side by side. Bytes are repeated in every row."""
    return np.hstack(
        [
            np.tile(np.frombuffer(p, np.uint8), (rows, 1)) if isinstance(p, bytes) else p
            for p in parts
        ]
    )


def _field(tag: bytes, contents: Array) -> Array:
    return _joined(len(contents), tag + varint(contents.shape[1]), contents)


def _as_bytes(matrix: Array) -> list[bytes]:
    rows: list[bytes] = np.ascontiguousarray(matrix).view(f"V{matrix.shape[1]}")[:, 0].tolist()
    return rows


def _endings(values: Sequence[Array], labels: Sequence[tuple[int, Array]]) -> list[bytes]:
    """Each sample's values and labels. Only the last label may be missing from some samples."""
    rows = len(values[0])
    fields = [_field(_VALUES, _joined(rows, *map(_varints, values)))]
    for key, strings in labels:
        fields.append(_field(_LABEL, _joined(rows, _KEY + varint(key) + _TEXT, _varints(strings))))
    without_last = _as_bytes(_joined(rows, *fields[:-1]))
    if not (has_last := labels[-1][1]).any():
        return without_last
    pairs = zip(_as_bytes(_joined(rows, *fields)), without_last, has_last.tolist(), strict=True)
    return [longer if has else shorter for longer, shorter, has in pairs]


def _lengths(texts: list[bytes]) -> Array:
    return np.fromiter(map(len, texts), np.uint64, len(texts))


def encoded(
    batches: Iterable[list[bytes]],
    no_stack: bytes,
    values: Sequence[Array],
    labels: Sequence[tuple[int, Array]],
) -> Iterator[bytes]:
    """`batches` have each sample's location ids as varints. `no_stack` stands in for none."""
    done = 0
    for batch in batches:
        stacks = [stack or no_stack for stack in batch] if no_stack else batch
        rows, done = slice(done, done + len(stacks)), done + len(stacks)
        endings = _endings([each[rows] for each in values], [(k, v[rows]) for k, v in labels])
        before_stack = _joined(len(stacks), _LOCATION_IDS, _varints(_lengths(stacks)))
        sizes = before_stack.shape[1] + _lengths(stacks) + _lengths(endings)
        openings = _as_bytes(_joined(len(stacks), _SAMPLE, _varints(sizes), before_stack))
        yield b"".join(itertools.chain.from_iterable(zip(openings, stacks, endings, strict=True)))
