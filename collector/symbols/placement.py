"""Works out which part of a file a program means when it reports a module through ITT.

`__itt_module_load` gives only a path and a range of addresses. Programs differ in what that range
covers: the whole loaded image, the file mapped as it is, one segment, or only .text. The range's
length tells which, and so how its addresses map to the file's.
"""

import os
from typing import NamedTuple

from elftools.elf.constants import P_FLAGS

from collector.base.elf import Elf

_PAGE = os.sysconf("SC_PAGESIZE")


class Place(NamedTuple):
    start: int  # the link-time address of the range's first byte
    first_offset: int  # the link-time address of the file's first loaded byte
    build_id: str | None


def _down(address: int) -> int:
    return address // _PAGE * _PAGE


def _up(address: int) -> int:
    return _down(address + _PAGE - 1)


def place_of_range(elf: Elf, length: int) -> Place:
    """Raises StopIteration for a file without code, and ValueError if no part has that length."""
    loads = list(elf.iter_segments("PT_LOAD"))
    code = next(segment for segment in loads if segment["p_flags"] & P_FLAGS.PF_X)
    start, end = code["p_vaddr"], code["p_vaddr"] + code["p_memsz"]
    first, last = loads[0]["p_vaddr"], loads[-1]["p_vaddr"] + loads[-1]["p_memsz"]
    text = elf.get_section_by_name(".text")
    # Each candidate's start, by its length. Of two with one length, the later and likelier wins.
    starts = {
        **({text["sh_size"]: text["sh_addr"]} if text else {}),
        **dict.fromkeys((elf.stream_len, _up(elf.stream_len)), start - code["p_offset"]),
        **dict.fromkeys((last - _down(first), _up(last) - _down(first)), _down(first)),
        **dict.fromkeys((end - _down(start), _up(end) - _down(start)), _down(start)),
        end - start: start,
    }
    # A program may give the range's last byte as its end, which makes the length one short.
    found = starts.get(length, starts.get(length + 1))
    if found is None and length + 1 < end - first:
        raise ValueError("the range is not the whole image, nor its code")
    return Place(_down(first) if found is None else found, first, elf.build_id())
