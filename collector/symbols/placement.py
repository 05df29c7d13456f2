"""Tells which part of a file an ITT host means by a range of addresses, from the range's length.

Hosts report the whole image, the file mapped as it is, each segment by itself, or only .text.
"""

import os
from typing import NamedTuple

from elftools.elf.constants import P_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.segments import NoteSegment

_PAGE = os.sysconf("SC_PAGESIZE")


class Place(NamedTuple):
    start: int  # the link-time address of the range's first byte
    first_offset: int  # and of the file's
    build_id: str | None


def _build_id(elf: ELFFile) -> str | None:
    segments = (segment for segment in elf.iter_segments() if isinstance(segment, NoteSegment))
    notes = (note for segment in segments for note in segment.iter_notes())
    return next((note["n_desc"] for note in notes if note["n_type"] == "NT_GNU_BUILD_ID"), None)


def _down(address: int) -> int:
    return address // _PAGE * _PAGE


def _up(address: int) -> int:
    return _down(address + _PAGE - 1)


def place_of_range(elf: ELFFile, length: int) -> Place:
    """Raises StopIteration for a file without code, and ValueError if no part has that length."""
    loads = list(elf.iter_segments("PT_LOAD"))
    code = next(segment for segment in loads if segment["p_flags"] & P_FLAGS.PF_X)
    start, end = code["p_vaddr"], code["p_vaddr"] + code["p_memsz"]
    first, last = loads[0]["p_vaddr"], loads[-1]["p_vaddr"] + loads[-1]["p_memsz"]
    text = elf.get_section_by_name(".text")
    # By length. Of equal ones, the later is the more likely.
    starts = {
        **({text["sh_size"]: text["sh_addr"]} if text else {}),
        **dict.fromkeys((elf.stream_len, _up(elf.stream_len)), start - code["p_offset"]),
        **dict.fromkeys((last - _down(first), _up(last) - _down(first)), _down(first)),
        **dict.fromkeys((end - _down(start), _up(end) - _down(start)), _down(start)),
        end - start: start,
    }
    # The end may be given as the last byte.
    found = starts.get(length, starts.get(length + 1))
    if found is None and length + 1 < end - first:
        raise ValueError("the range is not the whole image, nor its code")
    return Place(_down(first) if found is None else found, first, _build_id(elf))
