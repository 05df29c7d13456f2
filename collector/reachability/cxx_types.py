"""Names the C++ class of a block that starts with the address of a vtable.

The word before a vtable's first function points to the class's type_info, whose second word points
to its mangled name. Both the vtable and the name must lie in a module's file, so that no text from
the heap can end up in a report.
"""

import re

import numpy as np

from collector.symbols.names import source_name
from collector.tracee.image import Image
from collector.tracee.maps import extent
from collector.tracee.memory import ProcessMemory
from collector.tracee.ranges import WORD_BYTES, Ranges, Words

_LONGEST_NAME = 1024
_MOST_VTABLES = 10_000
# A class that is local to one file has a star before its name.
_MANGLED_CLASS = re.compile(rb"\*?([1-9NSZ][\w$.]+)\0")
_TYPE_NAME_SYMBOL, _TYPE_NAME_TEXT = "_ZTS", "typeinfo name for "


def _word(memory: ProcessMemory, address: int) -> int:
    return int.from_bytes(memory.read(address, WORD_BYTES), "little", signed=True)


def _class_of(memory: ProcessMemory, constants: Ranges, vtable: int) -> str | None:
    if _word(memory, vtable - 2 * WORD_BYTES):  # the offset to the start of the whole object
        return None
    name = _word(memory, _word(memory, vtable - WORD_BYTES) + WORD_BYTES)
    if not constants.contains(np.array([name]))[0]:
        return None
    if not (mangled := _MANGLED_CLASS.match(memory.read(name, _LONGEST_NAME))):
        return None
    text = source_name(_TYPE_NAME_SYMBOL + mangled[1].decode())
    return text.removeprefix(_TYPE_NAME_TEXT) if text.startswith(_TYPE_NAME_TEXT) else None


def classes_of(image: Image, starts: Words) -> tuple[list[str | None], Words]:
    """A list of names that starts with None, and for each block an index into it."""
    with_code = {mapping.inode for mapping in image.mappings if mapping.is_executable} - {0}
    in_modules = [mapping for mapping in image.mappings if mapping.inode in with_code]
    constants = extent(mapping for mapping in in_modules if not mapping.is_writable)
    rows = image.memory.rows(starts & -WORD_BYTES, 1)
    first_words = np.concatenate([np.empty(0, np.int64), *(table[:, 0] for _, table in rows)])
    first_words[~extent(in_modules).contains(first_words)] = 0
    vtables, which, counts = np.unique(first_words, return_inverse=True, return_counts=True)

    # A module's constants do not change, so they are read from the process itself.
    memory = ProcessMemory(image.pid)
    names: dict[str | None, int] = {None: 0}
    indexes = np.zeros(len(vtables), np.int64)
    for i in np.argsort(-counts)[:_MOST_VTABLES].tolist():
        name = _class_of(memory, constants, int(vtables[i])) if vtables[i] else None
        indexes[i] = names.setdefault(name, len(names))
    return list(names), indexes[which]
