"""Why a command gave no events."""

import contextlib
import mmap
import os
import re
import shutil
import stat
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from collector.namespace import SHM_FOLDER, SMALLEST_SEGMENT
from collector.target_environment import ITT_VARIABLE

_MOST_INTERPRETERS = 4
_SANITIZER = re.compile(rb"\0(?:__[atm]san_init|liblsan\.so)")


def _executable(command: str) -> Path | None:
    """The file that the kernel maps: for a script, its interpreter."""
    path = shutil.which(command)
    for _ in range(_MOST_INTERPRETERS):
        if not path:
            break
        with Path(path).open("rb") as file:
            line = file.readline(256)
        if not line.startswith(b"#!"):
            return Path(path)
        path = os.fsdecode((line[2:].split() or [b""])[0])
    return None


def _changes_privileges(path: Path) -> bool:
    status = path.stat()
    with contextlib.suppress(OSError):
        if os.getxattr(path, "security.capability") and os.geteuid() != 0:
            return True
    return bool(
        (status.st_mode & stat.S_ISUID and status.st_uid != os.getuid())
        or (status.st_mode & stat.S_ISGID and status.st_gid != os.getgid())
    )


def _defines_malloc(elf: ELFFile) -> bool:
    return any(
        symbol["st_shndx"] != "SHN_UNDEF"
        for table in elf.iter_sections()
        if isinstance(table, SymbolTableSection)
        for symbol in table.get_symbol_by_name("malloc") or ()
    )


def _cause_in_file(path: Path, *, malloc: bool) -> str | None:
    if _changes_privileges(path):
        return f"{path} is setuid, setgid or has capabilities, so the loader ignores the agent"
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        elf = ELFFile(file)
        if elf.elfclass != 64:
            return f"{path} is a 32-bit program, and the agent is for 64-bit ones"
        if not any(elf.iter_segments("PT_INTERP")):
            return f"{path} is statically linked, so the agent cannot be loaded into it"
        if not malloc and contents.find(ITT_VARIABLE.encode()) < 0:
            return f"{path} has no ITT annotations of its own, and --no-malloc was given"
        if malloc and _SANITIZER.search(contents):
            return f"{path} is built with a sanitizer, whose malloc the shim leaves alone"
        if malloc and _defines_malloc(elf):
            return f"{path} has its own malloc linked in, which the shim cannot stand in front of"
    return None


def obstacles(commands: list[str], *, malloc: bool) -> list[str]:
    """What keeps the agent out of these programs, or from seeing anything there."""
    causes = []
    for command in commands:
        with contextlib.suppress(OSError, ValueError, ELFError):
            if (path := _executable(command)) and (cause := _cause_in_file(path, malloc=malloc)):
                causes.append(cause)
    return causes


def why_no_events(command: str, *, malloc: bool) -> str:
    if causes := obstacles([command], malloc=malloc):
        return causes[0]
    if shutil.disk_usage(SHM_FOLDER).free < SMALLEST_SEGMENT:
        return f"{SHM_FOLDER} is full"
    return f"{command} made no ITT call that is served" + (" and never called malloc" * malloc)
