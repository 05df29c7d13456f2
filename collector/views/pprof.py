"""A heap profile for pprof, with Go's four sample types.

Addresses are link-time ones. They say nothing about ASLR, and are equal in a program's processes.
"""

import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from collector.analysis.call_tree import CallTree
from collector.analysis.ranking import groups_by_interest
from collector.analysis.stacks import Frame, short_function
from collector.arrays import Array, np
from collector.base.text import printable
from collector.base.times import AFTER_WARM_UP, Since
from collector.model import OTHER, Module, Process, Report
from collector.views import pprof_samples
from collector.views.folded import amounts
from collector.views.pprof_schema import Profile
from collector.views.profile_notes import profile_notes

_SAMPLE_TYPES = {
    "allocations": ("alloc_objects", "count"),
    "allocated_bytes": ("alloc_space", "bytes"),
    "live_blocks": ("inuse_objects", "count"),
    "live_bytes": ("inuse_space", "bytes"),
}
# The sample type that pprof opens on, for each measure. The last two are added only if asked for.
_TYPE_OF_MEASURE = {
    "live": "inuse_space",
    "allocated": "alloc_space",
    "allocations": "alloc_objects",
    "peak": "peak_space",
    "growth": "growth_space",
}
_ADDED_MEASURES = ("peak", "growth")
_LARGEST = 2**63 - 1
_NO_STACK = (Frame(OTHER, None, None, None, None, None),)


class _Builder:
    def __init__(self) -> None:
        self.profile = Profile(string_table=[""])
        self._strings = {"": 0}
        self._mappings: dict[tuple[str, str | None], Any] = {}
        self._functions: dict[tuple[str, str | None], int] = {}
        self._locations: dict[tuple[Frame, ...], int] = {}

    def string(self, text: str) -> int:
        """A text's index in the table of strings. It is escaped, since pprof prints it as it is."""
        if text not in self._strings:
            self._strings[text] = len(self._strings)
            self.profile.string_table.append(printable(text))
        return self._strings[text]

    def _mapping(self, module: Module) -> Any:
        key = module.path, module.build_id
        if key not in self._mappings:
            # pprof finds an address in the file as address - memory_start + file_offset. With
            # lld the code's address is not its offset, so the mapping must be the code's own.
            start = module.code_start if module.code_file_offset else module.first_offset
            self._mappings[key] = self.profile.mapping.add(
                id=len(self._mappings) + 1,
                memory_start=start,
                memory_limit=max(start, module.code_end),
                file_offset=module.code_file_offset,
                filename=self.string(module.path),
                build_id=self.string(module.build_id or ""),
                # Without this, pprof would ask the server for symbols, by a route that we lack.
                has_functions=True,
            )
        return self._mappings[key]

    def _function(self, frame: Frame) -> int:
        key = frame.title, frame.file
        if key not in self._functions:
            self._functions[key] = len(self._functions) + 1
            self.profile.function.add(
                id=self._functions[key],
                name=self.string(short_function(frame.title) if frame.function else frame.title),
                system_name=self.string(frame.title),
                filename=self.string(frame.file or ""),
            )
        return self._functions[key]

    def _location(self, frames: tuple[Frame, ...], module: Module | None) -> int:
        if frames not in self._locations:
            self._locations[frames] = len(self._locations) + 1
            location = self.profile.location.add(id=self._locations[frames])
            for frame in frames:
                location.line.add(
                    function_id=self._function(frame), line=min(frame.line or 0, _LARGEST)
                )
            if module:
                mapping = self._mapping(module)
                location.mapping_id, location.address = mapping.id, frames[0].offset or 0
                mapping.memory_limit = max(
                    mapping.memory_limit, min(location.address, _LARGEST) + 1
                )
                if frames[0].file:
                    mapping.has_filenames = mapping.has_line_numbers = True
                    mapping.has_inline_frames = True
        return self._locations[frames]

    def _labels(self, process: Process) -> list[tuple[int, Array]]:
        """Each label's key, with each site's value for it, as indexes of strings. 0 is no label."""

        def values(texts: Iterable[str | None], indexes: Array) -> Array:
            # pprof would drop a label that is empty.
            strings = [0 if text is None else self.string(text or "(unnamed)") for text in texts]
            return np.array(strings, np.uint64)[indexes]

        sites = process.sites
        labels = {
            "program": values([process.program], np.zeros(len(sites), np.uint8)),
            "domain": values(sites.domains, sites.stored("domain")),
            "task": values(sites.tasks, sites.stored("task")),
        }
        return [(self.string(key), strings) for key, strings in labels.items()]

    def samples(self, process: Process, added_values: list[Array]) -> Iterator[bytes]:
        """The process's samples, encoded. What they refer to is added to `profile`."""
        # pprof assumes that the first mapping is the executable, so that one is added first.
        for module in sorted(process.modules, key=lambda m: ".so" in m.path.rpartition("/")[2]):
            if module.source == "loader" and "/" in module.path:
                self._mapping(module)
                break

        if not process.sites:
            return
        tree, sites = CallTree(process), process.sites

        def spell(id_: int) -> bytes:
            index = process.locations[id_].module
            module = None if index is None else process.modules[index]
            return pprof_samples.varint(self._location(tree.stacks.frames_at(id_), module))

        stacks = tree.from_the_program(sites.stored("stack"))
        no_stack = b"" if stacks.all() else pprof_samples.varint(self._location(_NO_STACK, None))
        columns = {name: sites.column(name) for name in _SAMPLE_TYPES}
        columns["live_bytes"] = sites.bytes_in_use()
        values = [column.clip(max=_LARGEST) for column in columns.values()]
        values += [each.clip(max=_LARGEST) for each in added_values]
        labels = self._labels(process)
        yield from pprof_samples.encoded(tree.spelt(stacks, spell), no_stack, values, labels)


def _rows_in_peaks(report: Report) -> dict[str, Array]:
    """By process id, the sites that count for their program's peak, which is one process's."""
    counted = {process.id: np.zeros(len(process.sites), bool) for process in report.processes}
    for domain in (domain for group in groups_by_interest(report) for domain in group.domains()):
        if process := domain.process_with_the_peak:
            counted[process.id][process.sites.in_domain(domain.name)] = True
    return counted


def _pieces(report: Report, measure: str, since: Since) -> Iterator[bytes]:
    """A message's fields may come in any order, so the samples go out before what they refer to."""
    builder = _Builder()
    profile, string = builder.profile, builder.string
    for kind, unit in _SAMPLE_TYPES.values():
        profile.sample_type.add(type=string(kind), unit=string(unit))
    profile.default_sample_type = string(_TYPE_OF_MEASURE[measure])
    if is_added := measure in _ADDED_MEASURES:
        profile.sample_type.add(type=profile.default_sample_type, unit=string("bytes"))
    profile.period_type.type, profile.period_type.unit = string("space"), string("bytes")
    profile.period = min(max([1, *(p.sample_bytes for p in report.processes)]), _LARGEST)
    profile.time_nanos = int(report.taken_at * 1e9)
    profile.comment.extend(map(string, profile_notes(report)))
    peaks = _rows_in_peaks(report) if measure == "peak" else {}
    for process in report.processes:
        added = [amounts(process, measure, since) * peaks.get(process.id, True)] if is_added else []
        yield from builder.samples(process, added)
    yield profile.SerializeToString()


def render(report: Report, measure: str = "live", since: Since = AFTER_WARM_UP) -> Iterator[bytes]:
    gzip = zlib.compressobj(level=1, wbits=31)
    yield from map(gzip.compress, _pieces(report, measure, since))
    yield gzip.flush()
