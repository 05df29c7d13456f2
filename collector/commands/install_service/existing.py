"""What the machine's own services say, and what still depends on the agent."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from collector.base import install_paths
from collector.base.install_paths import under
from collector.base.threads import live_folder

# In order of precedence.
_UNIT_FOLDERS = (
    *("/etc/systemd/system", "/run/systemd/system", "/run/systemd/generator"),
    *("/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"),
    "/run/systemd/generator.late",
)
_OTHER_PLACES = ("/run/systemd/transient", "/var/spool/cron")
_USERS_UNITS = ("root/.config/systemd", "home/*/.config/systemd")
_LARGEST_SETTINGS = 1 << 20


class Assignment(NamedTuple):
    key: str
    value: str
    is_after_ours: bool  # it outranks our drop-in


def text_of(path: Path) -> str:
    with contextlib.suppress(OSError):
        if path.is_file() and path.stat().st_size <= _LARGEST_SETTINGS:
            return path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    return ""


def _folders(root: Path) -> list[Path]:
    return [under(root, Path(folder)) for folder in _UNIT_FOLDERS]


def services(root: Path) -> dict[str, Path]:
    return {path.name: path for f in reversed(_folders(root)) for path in f.glob("*.service")}


def template_of(service: str) -> str:
    return re.sub(r"@.+\.service$", "@.service", service)


def assignments(root: Path, service: str) -> Iterator[Assignment]:
    """Of its unit and drop-ins other than ours, in the order in which systemd applies them."""
    known, names = services(root), ("service", template_of(service), service)
    drop_ins = {
        path.name: path
        for folder in reversed(_folders(root))
        for name in names
        for path in (folder / f"{name}.d").glob("*.conf")
        if path.name != install_paths.DROP_IN_NAME
    }
    unit = known.get(service) or known.get(template_of(service))
    for name, path in [*([("", unit)] if unit else []), *sorted(drop_ins.items())]:
        text = re.sub(r"(?m)^[ \t]*[#;].*\n?", "", text_of(path)).replace("\\\n", " ")
        for key, value in re.findall(r"(?m)^[ \t]*(\w+)[ \t]*=(.*)$", text):
            yield Assignment(key, value.strip(), name > install_paths.DROP_IN_NAME)


def preload_in(environment: str) -> str | None:
    """Given the value of an Environment line. An empty one clears every variable."""
    with contextlib.suppress(ValueError):
        for word in reversed(shlex.split(environment)):
            if word.startswith("LD_PRELOAD="):
                return word.partition("=")[2]
    return None if environment else ""


def environment_file(root: Path, value: str) -> str:
    path = value.removeprefix("-")
    files = root.glob(re.sub(r"(%.|\*)+", "*", path).lstrip("/")) if path.strip("/") else ()
    return "\n".join(map(text_of, files))


def files_naming_the_agent(root: Path) -> Iterator[Path]:
    folders = [root / "etc", *_folders(root)[1:], *(under(root, Path(p)) for p in _OTHER_PLACES)]
    folders += [folder for pattern in _USERS_UNITS for folder in root.glob(pattern)]
    for top in folders:
        for path in (Path(f, name) for f, _, names in os.walk(top) for name in names):
            text = text_of(path)
            named = re.findall(r"(?m)^[ \t]*EnvironmentFile[ \t]*=[ \t]*(.*?)[ \t]*$", text)
            texts = text, *(environment_file(root, value) for value in named)
            if any(str(install_paths.AGENT) in each for each in texts):
                yield path


def processes_naming_the_agent() -> Iterator[str]:
    """One may load it later, or start a child that does."""
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            # A process that sets its title overwrites the first of these.
            views = (live_folder(int(folder.name)) / name for name in ("environ", "maps"))
            if any(bytes(install_paths.AGENT) in view.read_bytes() for view in views):
                name = (folder / "comm").read_text(errors="replace").strip()
                yield f"{name} (pid {folder.name})"
