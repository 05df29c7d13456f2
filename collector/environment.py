"""The environment variables that put the agent into a process, or keep it out."""

import contextlib
import os
import re
import sys
import zlib
from collections.abc import Mapping
from pathlib import Path

from collector import namespace
from collector.base import install_paths
from collector.base.errors import UserError, reason

ITT_VARIABLE = "INTEL_LIBITTNOTIFY64"
JIT_VARIABLE = "INTEL_JIT_PROFILER64"
START_PAUSED = "ITT_COLLECTOR_START_PAUSED"
NO_PYTHON = "ITT_COLLECTOR_NO_PYTHON"
SAMPLE_BYTES = "ITT_COLLECTOR_SAMPLE_BYTES"
# Under a lower limit on file sizes (ulimit -f), a process has no room for its segment.
LEAST_FILE_SIZE_LIMIT = 300 << 10
_AGENT = Path(__file__).absolute().with_name("agent.so")
# A path that is safe in LD_PRELOAD, which has no quoting, and in `env $(...)`, where the shell
# splits it at spaces and expands wildcards.
_PLAIN_PATH = re.compile(r"[^\s:$*?\[\\\"']+")


def _built(library: Path) -> Path:
    if not library.is_file():
        raise UserError(f"{library} is missing; install the package with pip, which builds it")
    return library


def _plain_path(library: Path) -> str:
    """The library's path or, if that has special characters, a link to it in the user's cache."""
    if _PLAIN_PATH.fullmatch(str(library)):
        return str(library)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    link = cache / "itt-collector" / f"{zlib.crc32(bytes(library)):08x}" / library.name
    if not _PLAIN_PATH.fullmatch(str(link)):
        raise UserError(f"the loader cannot preload {library}; install under a path without spaces")
    try:
        link.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            link.symlink_to(library)
    except OSError as error:
        raise UserError(f"cannot link {link} to {library}: {reason(error)}") from error
    return str(link)


def packaged_agent() -> Path:
    return _built(_AGENT)


def packaged_jit_library() -> Path:
    return _built(_AGENT.with_name(install_paths.JIT_LIBRARY.name))


def _path_for_targets(packaged: Path, installed: Path) -> str:
    """The path under which targets should load a library.

    The copy that `install-service` made is preferred if it is the same release, because every
    user can read it, and it stays when the package is moved or removed.
    """
    with contextlib.suppress(OSError):
        if installed.read_bytes() == packaged.read_bytes():
            return str(installed)
    return _plain_path(packaged)


def agent_path() -> str:
    return _path_for_targets(packaged_agent(), install_paths.AGENT)


def memprof_library_path() -> str:
    return _plain_path(_built(_AGENT.with_name("memprof_runtime.so")))


def jit_variables() -> dict[str, str]:
    """What makes a program that uses Intel's JIT API report the names of its generated code."""
    return {JIT_VARIABLE: _path_for_targets(packaged_jit_library(), install_paths.JIT_LIBRARY)}


def split_preloads(value: str) -> list[str]:
    """The paths in a value of LD_PRELOAD. The loader separates them at spaces and colons."""
    return [path for path in re.split("[ :]", value) if path]


def preloads(environment: Mapping[str, str]) -> list[str]:
    return split_preloads(environment.get("LD_PRELOAD", ""))


def _other_preloads(environment: Mapping[str, str]) -> list[str]:
    agents = {str(_AGENT), str(install_paths.AGENT), environment.get(ITT_VARIABLE)}
    return [path for path in preloads(environment) if path not in agents]


def agent_variables(
    space: namespace.Namespace, *, malloc: bool, inherited: Mapping[str, str]
) -> dict[str, str]:
    variables = {ITT_VARIABLE: agent_path()}
    if malloc:
        # The agent must come first, or a preloaded allocator would get the calls of malloc.
        variables["LD_PRELOAD"] = ":".join([agent_path(), *_other_preloads(inherited)])
    if space.name != namespace.DEFAULT:
        variables[namespace.VARIABLE] = space.name
    return variables


def without_agent(environment: Mapping[str, str]) -> dict[str, str]:
    cleaned = {k: v for k, v in environment.items() if k not in (ITT_VARIABLE, "LD_PRELOAD")}
    if others := _other_preloads(environment):
        cleaned["LD_PRELOAD"] = ":".join(others)
    return cleaned


def callers_environment() -> dict[str, str]:
    """The environment exactly as this process received it.

    os.environ may differ: Python can add LC_CTYPE at start-up, which changes what programs do.
    """
    try:
        entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    except OSError:
        return dict(os.environ)
    pairs = (os.fsdecode(entry).partition("=") for entry in entries)
    return {name: value for name, equals, value in pairs if name and equals}


def restart_unobserved(space: namespace.Namespace) -> None:
    """Executes this command again without the agent, if the agent is preloaded into it.

    That happens in a shell that has exported what `env` prints. The daemon must not observe itself.
    """
    cleaned = without_agent(os.environ)
    if preloads(cleaned) == preloads(os.environ):
        return
    with contextlib.suppress(OSError):
        mappings = Path("/proc/self/maps").read_text(errors="replace")
        for file_name in space.segment_files():
            if file_name in mappings:
                namespace.remove(file_name)
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], cleaned)
