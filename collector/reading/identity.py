"""Reads what a segment's process is called."""

import contextlib
import os
import posixpath
from typing import NamedTuple

from collector.analysis.program_name import program_name, works_for_parent
from collector.base.text import decode
from collector.base.threads import live_folder
from collector.layout import ARGUMENT_END, MAX_NAME
from collector.reading import procfs
from collector.ring import Segment


class Identity(NamedTuple):
    program: str
    executable: str | None  # the base name of the file that runs
    takes_parents_name: bool = False  # if that is known


def _named(executable: str, command_line: bytes, argument_end: bytes) -> Identity:
    # What follows the last end was cut off, or is empty.
    arguments = list(map(decode, command_line.split(argument_end)[:-1]))
    name = program_name(executable, arguments)[:MAX_NAME]
    return Identity(name, executable, works_for_parent(arguments))


def _from_proc(segment: Segment, name_in_header: str) -> Identity:
    """The agent of release 0.1.0 stores no command line, so it is read from /proc if possible."""
    if segment.is_alive() and (pid := procfs.visible_pid(segment)):
        with contextlib.suppress(OSError):
            folder = live_folder(pid)
            path = decode(os.readlink(bytes(folder / "exe"))).removesuffix(" (deleted)")
            executable = posixpath.basename(path)
            chosen = f"\0ITT_COLLECTOR_PROGRAM={executable}\0".encode()
            if executable != name_in_header or chosen in b"\0" + (folder / "environ").read_bytes():
                return Identity(name_in_header, executable)
            # By now a server may have written a title over its arguments. Only its first word
            # is a name: the rest changes, and would give each worker series of its own.
            first, end, rest = (folder / "cmdline").read_bytes().partition(b"\0")
            if not first.endswith(b"/" + executable.encode()):
                first = first.partition(b" ")[0]
            return _named(executable, first + b"\0" + (end and rest), b"\0")
    return Identity(name_in_header, None)


def identity_of(segment: Segment) -> Identity:
    """Raises SegmentError."""
    header = segment.header
    # This is ITT_COLLECTOR_PROGRAM if that is set, and otherwise the executable's name.
    name_in_header = segment.name(header.program)
    if not header.executable:
        return _from_proc(segment, name_in_header)
    executable = segment.name(header.executable)
    if not header.command_line:
        return Identity(name_in_header, executable)
    return _named(executable, segment.raw_name(header.command_line), bytes([ARGUMENT_END]))
