"""Writes a report as an LLVM MemProf profile, in the raw format of LLVM's runtime or as YAML.

The compiler uses such a profile to mark allocations as cold, if they live long and have a low
density of accesses (accesses per byte and second). We often have no count of accesses, and the
formats cannot say "unknown". A count of zero would make the compiler call every long-lived site
cold. So a site without counts gets a placeholder density, which is neither cold nor hot.
"""

import json
import struct
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from collector.analysis.stacks import Frame, Stacks
from collector.base.errors import UserError
from collector.base.text import counted
from collector.memprof import PortableMemInfoBlock
from collector.model import Module, Process, Report
from collector.sites import Site
from collector.views.memprof_fields import memprof_fields

_MAGIC = 0xFF6D70726F667281
# The placeholder described above, in accesses per 100 bytes and second.
_NOT_COLD_DENSITY = 100
_DENSITIES = struct.Struct("<QIIQII")
# The size and address of a record's histogram of accesses, which we leave empty.
_NO_HISTOGRAM = bytes(12)
# Position-independent files are given made-up addresses, this far apart. Their real addresses
# differ between processes, and would help whoever reads the profile to defeat ASLR.
_SPACING = 1 << 40

FileId = Hashable  # a file's build id, or its path if it has none
Spread = tuple[int, int, int]  # total, least and greatest


@dataclass
class _Entry:
    """The merged statistics of all sites that have one call stack."""

    frames: list[Frame]
    block: PortableMemInfoBlock = field(default_factory=PortableMemInfoBlock)
    densities: list[tuple[Spread, Spread]] = field(default_factory=list)
    lacks_accesses: bool = False

    def add(self, site: Site, process: Process) -> None:
        fields = memprof_fields(site, process)
        self.block.merge(PortableMemInfoBlock(**{k: v or 0 for k, v in fields.items()}))
        self.lacks_accesses |= fields["TotalAccessCount"] is None
        if site.profile:
            # A profile ends with two spreads: accesses per 100 bytes, and the same per second.
            self.densities.append((site.profile[-6:-3], site.profile[-3:]))

    def packed_densities(self) -> bytes:
        """Packs six fields: the total, least and greatest density, then the same per second."""
        values: list[int] = []
        for spreads in zip(*self.densities, strict=True):
            totals, least, greatest = zip(*spreads, strict=True)
            values += [sum(totals), min(least), max(greatest)]
        if self.lacks_accesses:
            values = [0, 0, 0, _NOT_COLD_DENSITY * self.block.AllocCount, *[_NOT_COLD_DENSITY] * 2]
        widths = (64, 32, 32) * 2
        return _DENSITIES.pack(
            *(max(0, min(v, 2**w - 1)) for v, w in zip(values, widths, strict=True))
        )


class Export:
    """A report's sites, ready to be written. Equal stacks are merged across processes."""

    def __init__(self, report: Report) -> None:
        self._processes = report.processes
        self._files: dict[FileId, Module] = {}
        self._entries: dict[tuple[tuple[FileId, int], ...], _Entry] = {}
        self._skipped = 0
        for process in report.processes:
            self._add(process)
        # A count that covers only some of an entry's sites would mislead, so it is cleared.
        for entry in self._entries.values():
            if entry.lacks_accesses:
                entry.block.TotalAccessCount = entry.block.MinAccessCount = (
                    entry.block.MaxAccessCount
                ) = 0
        if not self._entries:
            raise UserError(
                "no site has MemProf statistics: nothing was allocated while collection was on, "
                "or a sampled process's history went with an earlier daemon"
            )

    def _places(self, process: Process) -> list[tuple[FileId, int] | None]:
        """The file and offset of each location, or None for one that is in no loaded file."""
        files: dict[int | None, FileId] = {}
        for index, module in enumerate(process.modules):
            if module.source == "loader":
                files[index] = module.build_id or module.path
                self._files.setdefault(files[index], module)
        return [
            (files[at.module], at.offset or 0) if at.module in files else None
            for at in process.locations
        ]

    def _add(self, process: Process) -> None:
        stacks, places = Stacks(process), self._places(process)
        for site in process.sites:
            stack = tuple(
                filter(None, map(places.__getitem__, stacks.program_location_ids(site.stack)))
            )
            if not stack or not site.profile or process.has_partial_history:
                self._skipped += 1
                continue
            if stack not in self._entries:
                self._entries[stack] = _Entry(stacks.frames(site.stack))
            self._entries[stack].add(site, process)

    def caveats(self, *, has_densities: bool) -> Iterator[str]:
        """Warnings about what the profile lacks. `has_densities` says if the format holds those."""
        if lacking := sum(entry.lacks_accesses for entry in self._entries.values()):
            effect = (
                "they have the not-cold placeholder, so none will be marked cold"
                if has_densities
                else "their access counts read 0, and are not for -fmemory-profile-use"
            )
            share = f"{lacking:,} of {counted(len(self._entries), 'site')}"
            yield f"accesses were not measured at {share}: {effect}"
        if self._skipped:
            yield f"left out {counted(self._skipped, 'site')} without a stack or statistics"
        if any(process.sample_bytes for process in self._processes):
            yield "the figures are estimates from samples, and overlaps and same-CPU counts read 0"
        if not all(process.complete for process in self._processes):
            yield "the figures are incomplete; the text report says why"

    def has_fixed_addresses(self) -> bool:
        """Whether any file was linked to load at a fixed address, as with -no-pie."""
        return any(module.first_offset for module in self._files.values())

    def _biases(self) -> dict[FileId, int]:
        """What to add to each file's offsets to get the addresses that the profile shows."""
        used = {file for stack in self._entries for file, _ in stack}
        fixed = sorted(self._files[file].path for file in used if self._files[file].first_offset)
        if len(fixed) > 1:
            raise UserError(f"{' and '.join(fixed[:2])} share addresses; choose one with --program")
        return {
            file: 0 if module.first_offset else number * _SPACING
            for number, (file, module) in enumerate(self._files.items(), 1)
            if file in used
        }

    def raw(self, version: int) -> bytes:
        """The raw profile: a header, then sections of code segments, statistics and call stacks."""
        biases = self._biases()
        segments = []
        for file, bias in biases.items():
            module = self._files[file]
            build_id = _build_id(module)
            place = _words(bias + module.code_start, bias + module.code_end, bias)
            segments.append(
                place
                + (bytes(32) if version == 1 else _words(len(build_id)) + build_id.ljust(32, b"\0"))
            )
        blocks, stacks = [], []
        for id_, (stack, entry) in enumerate(self._entries.items(), 1):
            later_fields = b"" if version == 1 else entry.packed_densities() + _NO_HISTOGRAM
            blocks.append(_words(id_) + entry.block.serialize() + later_fields)
            stacks.append(
                _words(id_, len(stack), *(biases[file] + offset for file, offset in stack))
            )
        sections = [_section(entries) for entries in (segments, blocks, stacks)]
        # The header is six words: magic, version, total size, and the offset of each section.
        offsets = [6 * 8]
        for section in sections:
            offsets.append(offsets[-1] + len(section))
        return _words(_MAGIC, version, offsets[-1], *offsets[:-1]) + b"".join(sections)

    def yaml(self) -> Iterator[bytes]:
        """The profile as YAML. Names from the target are quoted as JSON, which YAML accepts."""
        notes = "".join(f"# {caveat}\n" for caveat in self.caveats(has_densities=False))
        summary = f"  Summary:\n    NumMibInfo: {len(self._entries)}\n"
        yield f"{notes}MemprofProfile:\n{summary}  Records:\n  -\n    AllocSites:\n".encode()
        for entry in self._entries.values():
            frames = "".join(map(_yaml_frame, entry.frames))
            yield f"    -\n      Callstack:\n{frames}{entry.block.to_yaml()}".encode()


def _build_id(module: Module) -> bytes:
    """The build id as at most 32 bytes, which is all that the format holds. Empty if invalid."""
    try:
        return bytes.fromhex(module.build_id or "")[:32]
    except ValueError:
        return b""


def _words(*values: int) -> bytes:
    """Packs the values as little-endian 64-bit words."""
    return struct.pack(f"<{len(values)}Q", *(value % 2**64 for value in values))


def _section(entries: list[bytes]) -> bytes:
    """A section of the raw format: a count and the entries, padded to a multiple of 8 bytes."""
    data = _words(len(entries)) + b"".join(entries)
    return data + bytes(-len(data) % 8)


def _yaml_frame(frame: Frame) -> str:
    fields = {
        "SymbolName": frame.function,
        "File": frame.file,
        "Line": frame.line,
        "Module": frame.module,
        "Offset": frame.offset,
    }
    return "      -\n" + "".join(
        f"        {key}: {json.dumps(value)}\n" for key, value in fields.items()
    )
