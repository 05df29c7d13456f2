"""Looks in a program's file for what would keep the agent out, or keep it from seeing anything."""

import contextlib
import mmap
import os
import re
import stat
from typing import NamedTuple

from elftools.common.exceptions import ELFError

from collector.base.elf import Elf
from collector.environment import ITT_VARIABLE

_SANITIZER = re.compile(rb"\0(?:__[atm]san_init|liblsan\.so)")
_ITT_MARK = re.compile(re.escape(ITT_VARIABLE.encode()))
_AGENT_MARK = re.compile(rb"ITT_COLLECTOR_NAMESPACE")
_GO_MARK = re.compile(rb"\xff Go buildinf:")
_LOADER = re.compile(r"ld[-.]")


class Obstacle(NamedTuple):
    cause: str
    fix: str


def _holds(path: str, mark: re.Pattern[bytes]) -> bool:
    """Whether this is an ELF file in which the pattern occurs."""
    if not os.path.isfile(path):  # opening a pipe would hang
        return False
    with (
        contextlib.suppress(OSError, ValueError),
        open(path, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents,
    ):
        return contents[:4] == b"\x7fELF" and bool(mark.search(contents))
    return False


def is_agent(path: str) -> bool:
    return _holds(path, _AGENT_MARK)


def has_itt(path: str) -> bool:
    """Whether ITT's static library is linked in, which shows in the name of its variable."""
    return _holds(path, _ITT_MARK)


def _changes_privileges(path: str) -> bool:
    status = os.stat(path)
    with contextlib.suppress(OSError):
        if os.getxattr(path, "security.capability") and os.geteuid() != 0:
            return True
    return bool(
        (status.st_mode & stat.S_ISUID and status.st_uid != os.getuid())
        or (status.st_mode & stat.S_ISGID and status.st_gid != os.getgid())
    )


def privileged(name: str) -> Obstacle:
    return Obstacle(
        f"{name} is setuid, setgid or has capabilities, so the loader ignores the agent",
        "run a copy without those bits, as a user who already has the rights that it needs",
    )


def _defines_malloc(elf: Elf) -> bool:
    return any(s.name == b"malloc" for s in elf.defined_symbols("SHT_DYNSYM", "SHT_SYMTAB"))


def _in_format(elf: Elf, name: str) -> Obstacle | None:
    loaders = [segment.data() for segment in elf.iter_segments("PT_INTERP")]
    if elf.elfclass != 64:
        return Obstacle(
            f"{name} is a 32-bit program, and the agent is for 64-bit ones", "build it for 64 bits"
        )
    if not loaders and not _LOADER.match(os.path.basename(name)):
        return Obstacle(
            f"{name} is statically linked, so the agent cannot be loaded into it",
            "link it dynamically, without -static",
        )
    if loaders and b"ld-musl" in loaders[0]:
        return Obstacle(f"{name} uses musl, and the agent needs glibc", "build it against glibc")
    return None


def _in_allocator(elf: Elf, path: str, name: str) -> Obstacle | None:
    if _holds(path, _SANITIZER):
        return Obstacle(
            f"{name} is built with a sanitizer, whose malloc the agent does not record",
            "build it without -fsanitize",
        )
    if _defines_malloc(elf):
        return Obstacle(
            f"{name} has its own malloc linked in, whose calls the agent cannot intercept",
            "link the allocator as a shared library, or give it ITT heap annotations",
        )
    return None


def is_go(path: str) -> bool:
    return _holds(path, _GO_MARK)


def obstacle_to_loading(path: str, name: str) -> Obstacle | None:
    with contextlib.suppress(OSError, ValueError, ELFError), open(path, "rb") as file:
        return _in_format(Elf(file), name)
    return None


def obstacle_to_the_shim(path: str, name: str) -> Obstacle | None:
    with contextlib.suppress(OSError, ValueError, ELFError), open(path, "rb") as file:
        return _in_allocator(Elf(file), path, name)
    return None


def obstacle_in(path: str, *, malloc: bool) -> Obstacle | None:
    """The first obstacle for this user. `malloc` says whether malloc is to be recorded."""
    with contextlib.suppress(OSError):
        if _changes_privileges(path):
            return privileged(path)
    if found := obstacle_to_loading(path, path):
        return found
    if malloc:
        return obstacle_to_the_shim(path, path)
    if has_itt(path):
        return None
    return Obstacle(
        f"{path} has no ITT annotations of its own, and --no-malloc was given",
        "leave out --no-malloc",
    )
