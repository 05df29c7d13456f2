"""The file that carries a daemon's figures over to the next one.

It is a run of msgpack values: the array [FORMAT, version], then pairs of a CRC-32 and a binary
string. The first string packs `SavedState`, each later one `Blocks`, and the last is empty. As in a
capture, a named tuple is an array, and may gain fields with defaults at its end.
"""

import itertools
import time
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgpack
import msgspec

from collector.base.errors import RecurringFailure, UserError, reason, say
from collector.base.output import remove_drafts, write_file
from collector.daemon.program_names import Claim, ProgramNames
from collector.engine import SavedLedger
from collector.metrics.programs import SavedPrograms
from collector.model import LostSite, Process, Report
from collector.storage import capture, version_1

FORMAT = "itt-collector state"
VERSION = 2
MALFORMED = (*capture.MALFORMED, TypeError, msgpack.UnpackException)
_LARGEST_PIECE = (1 << 31) - 1


class Running(NamedTuple):
    """A process that was still running when the daemon stopped."""

    process: Process  # keeps its symbols, and stands in for it if its segment is removed
    ledger: SavedLedger
    lost_sites: tuple[LostSite, ...] | None = None  # of its latest scan, if it had one


class SavedState(NamedTuple):
    programs: SavedPrograms
    # The next three are filled in only when the daemon stops cleanly.
    counts: dict[str, int]
    ended: tuple[Process, ...] = ()
    running: tuple[Running, ...] = ()
    claims: dict[str, Claim] | None = None  # which user has each program name


class Blocks(NamedTuple):
    """Some of one process's live blocks. They come in pieces, to keep memory low."""

    process_id: str
    blocks: bytes  # the engine's `struct block`
    accesses: bytes


def encode(saved: SavedState, blocks: Iterable[Blocks]) -> Iterator[bytes]:
    yield msgpack.packb([FORMAT, VERSION])
    for piece in itertools.chain(
        map(msgspec.msgpack.encode, itertools.chain([saved], blocks)), [b""]
    ):
        yield msgpack.packb([zlib.crc32(piece), piece])


def _values(file: BinaryIO) -> tuple[int, msgpack.Unpacker]:
    """The file's version, and the values that follow it."""
    file.seek(0)
    # The limits on lengths keep a damaged one from asking for gigabytes.
    values = msgpack.Unpacker(file, max_buffer_size=_LARGEST_PIECE, max_array_len=2, max_map_len=0)
    opening = next(values, None)
    if not isinstance(opening, list) or opening[:1] != [FORMAT]:
        raise ValueError("it is cut short" if opening is None else "it is not saved state")
    if opening[-1] not in (1, VERSION):
        raise ValueError(f"it has version {opening[-1]}, and this release reads up to {VERSION}")
    return opening[-1], values


def _pieces(values: msgpack.Unpacker) -> Iterator[bytes]:
    try:
        while True:
            checksum, piece = values.unpack()
            if zlib.crc32(piece) != checksum:
                raise ValueError("its checksum does not match")
            if not piece:
                return
            yield piece
    except msgpack.OutOfData as error:
        raise ValueError("it is cut short") from error


def _blocks(file: BinaryIO) -> Iterator[Blocks]:
    pieces = itertools.islice(_pieces(_values(file)[1]), 1, None)
    return (msgspec.msgpack.decode(piece, type=Blocks) for piece in pieces)


class _StateOfVersion1(NamedTuple):
    """Its processes have the form of a version 1 capture, and its ledgers' sites are not packed."""

    programs: SavedPrograms
    counts: dict[str, int]
    ended: tuple[msgspec.Raw, ...]
    running: tuple[tuple[msgspec.Raw, SavedLedger], ...]
    claims: dict[str, Claim] | None

    def migrated(self) -> SavedState:
        ended = tuple(map(version_1.migrated_process, self.ended))
        running = tuple(
            Running(version_1.migrated_process(process), ledger.with_packed_sites())
            for process, ledger in self.running
        )
        return SavedState(self.programs, self.counts, ended, running, self.claims)


def decode(file: BinaryIO) -> SavedState:
    """Checks the whole file first, since a ledger with only some of its blocks would be wrong."""
    version, values = _values(file)
    first = next(_pieces(values), b"")
    if version == 1:
        saved = msgspec.msgpack.decode(first, type=_StateOfVersion1).migrated()
    else:
        saved = msgspec.msgpack.decode(first, type=SavedState)
    capture.check_values(Report(0, (*saved.ended, *(entry.process for entry in saved.running))))
    saved.programs.check()
    if not all(1e6 < entry.ledger.ticks_per_second < 1e12 for entry in saved.running):
        raise ValueError("a clock's rate is out of range")
    for _ in _blocks(file):
        pass
    return saved


class StateFile:
    def __init__(
        self, state_folder: str, namespace: str, names: ProgramNames | None = None
    ) -> None:
        """`names` is saved with every write of the file, and restored by `load`."""
        self._names = names or ProgramNames()
        # The namespace's lock makes us the file's only writer.
        self._path = Path(state_folder, f"{namespace}.state")
        self._failure = RecurringFailure()

    def _set_aside(self, why: str) -> None:
        stem = f"{self._path}.damaged-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}"
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        aside = next(name for name in names if not Path(name).exists())
        try:
            self._path.rename(aside)
        except OSError as error:
            raise UserError(
                f"cannot use {self._path} ({why}), nor set it aside: {reason(error)}"
            ) from error
        say(f"set aside the damaged state {self._path} as {aside}: {why}; starting afresh")

    def load(self) -> SavedState | None:
        remove_drafts(self._path.parent, self._path.name)
        try:
            with self._path.open("rb") as file:
                saved = decode(file)
            self._names.restore(saved.claims or {})
            return saved
        except FileNotFoundError:
            pass
        except OSError as error:
            self._set_aside(reason(error))
        except MALFORMED as error:
            self._set_aside(str(error) or "it is malformed")
        return None

    def blocks(self) -> Iterator[Blocks]:
        """The saved blocks. Call it only after `load` has accepted the file."""
        with self._path.open("rb") as file:
            yield from _blocks(file)

    def save(self, saved: SavedState, blocks: Iterable[Blocks]) -> None:
        saved = saved._replace(claims=self._names.saved())
        write_file(str(self._path), encode(saved, blocks), mode=0o600, durable=True)

    def save_totals(self, programs: SavedPrograms) -> None:
        """Saves only the metrics' totals, so that none falls if the daemon is killed.

        A failure is logged and not raised, since it must not fail a scrape.
        """
        try:
            saved = SavedState(programs, {}, claims=self._names.saved())
            write_file(str(self._path), encode(saved, ()), mode=0o600)
            self._failure.is_over()
        except UserError as error:
            self._failure.happened(str(error))
