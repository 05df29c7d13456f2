"""Reads what is already on the machine: its services' settings, and what still uses the agent."""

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

# Where systemd looks for units. An earlier folder outranks a later one.
_UNIT_FOLDERS = (
    *("/etc/systemd/system", "/run/systemd/system", "/run/systemd/generator"),
    *("/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"),
    "/run/systemd/generator.late",
)
# Besides /etc and the units, these can hold settings that name the agent.
_OTHER_PLACES = ("/run/systemd/transient", "/var/spool/cron")
_USERS_UNITS = ("root/.config/systemd", "home/*/.config/systemd")
_LARGEST_SETTINGS = 1 << 20
# systemd still takes these older names.
_RENAMED_KEYS = {
    f"{kind}Directories": f"{kind}Paths" for kind in ("ReadOnly", "ReadWrite", "Inaccessible")
}
_MOST_LINKS = 8


def text_of(path: Path) -> str:
    """The text of a settings file. It is empty if the file is missing, unreadable or huge."""
    with contextlib.suppress(OSError):
        if path.is_file() and path.stat().st_size <= _LARGEST_SETTINGS:
            return path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    return ""


def resolved(root: Path, path: Path) -> Path:
    """Follows a symbolic link as the machine under `root` would."""
    for _ in range(_MOST_LINKS):
        if os.path.islink(path):
            target = path.readlink()
            path = under(root, target) if target.is_absolute() else path.parent / target
    return path


def words_of(value: str) -> list[str]:
    """Splits a directive's value at spaces outside quotes. A malformed value has no words."""
    with contextlib.suppress(ValueError):
        return shlex.split(value)
    return []


def _folders(root: Path) -> list[Path]:
    return [under(root, Path(folder)) for folder in _UNIT_FOLDERS]


def services(root: Path) -> dict[str, Path]:
    """Each service's name, with its unit file. An alias has the file that it links to."""
    links = (path for folder in reversed(_folders(root)) for path in folder.glob("*.service"))
    return {path.name: resolved(root, path) for path in links}


def template_of(service: str) -> str:
    """getty@.service for getty@tty1.service. Any other name comes back unchanged."""
    return re.sub(r"@.+\.service$", "@.service", service)


class Assignment(NamedTuple):
    """One KEY=VALUE line of a unit or a drop-in."""

    key: str
    value: str
    file: Path
    is_after_ours: bool  # systemd reads it after our drop-in, so it wins


def _assignments_in(path: Path, *, is_after_ours: bool) -> Iterator[Assignment]:
    text = re.sub(r"(?m)^[ \t]*[#;].*\n?", "", text_of(path)).replace("\\\n", " ")
    for key, value in re.findall(r"(?m)^[ \t]*(\w+)[ \t]*=(.*)$", text):
        yield Assignment(_RENAMED_KEYS.get(key, key), value.strip(), path, is_after_ours)


def _drop_in_names(name: str, aliases: list[str]) -> list[str]:
    """The NAME of each folder NAME.d whose drop-ins apply, from the most general one.

    a-b.service also gets those of a-.service, and every service those of `service`.
    """
    dashes = re.finditer("-", name.partition("@")[0])
    prefixes = [f"{name[: dash.end()]}.service" for dash in dashes]
    return ["service", *prefixes, *aliases, template_of(name), name]


class Service:
    """The settings of one service, from its unit and from all drop-ins but ours."""

    def __init__(self, root: Path, name: str) -> None:
        self.root, self.name = root, name
        known = services(root)
        unit = known.get(name) or known.get(template_of(name))
        aliases = [alias for alias, path in known.items() if unit and path.name == unit.name]
        drop_ins = {
            path.name: path
            for folder in reversed(_folders(root))
            for each in _drop_in_names(name, aliases)
            for path in (folder / f"{each}.d").glob("*.conf")
            if path.name != install_paths.DROP_IN_NAME
        }
        # In the order in which systemd applies them.
        self.assignments = list(_assignments_in(unit, is_after_ours=False)) if unit else []
        for file_name, path in sorted(drop_ins.items()):
            is_later = file_name > install_paths.DROP_IN_NAME
            self.assignments += _assignments_in(resolved(root, path), is_after_ours=is_later)

    def values(self, key: str) -> list[str]:
        """The values of a directive that can be repeated. An empty one clears those before it."""
        found: list[str] = []
        for each in self.assignments:
            if each.key == key:
                found = [*found, each.value] if each.value else []
        return found

    def last(self, key: str) -> str:
        """The value of a directive that has only one, or "" if it is not set."""
        return ["", *self.values(key)][-1]

    def is_reset_after_ours(self, key: str) -> bool:
        return any(a.key == key and a.is_after_ours and not a.value for a in self.assignments)


def variable_in(environment: str, variable: str) -> str | None:
    """What the value of an Environment line sets `variable` to, or None if it leaves it alone.

    An empty line clears every variable.
    """
    for word in reversed(words_of(environment)):
        if word.startswith(f"{variable}="):
            return word.partition("=")[2]
    return None if environment else ""


def environment_file(root: Path, value: str) -> str:
    """The text of the files that an EnvironmentFile line names. A specifier matches anything."""
    path = value.removeprefix("-")
    files = root.glob(re.sub(r"(%.|\*)+", "*", path).lstrip("/")) if path.strip("/") else ()
    return "\n".join(map(text_of, files))


def files_naming_the_agent(root: Path) -> Iterator[Path]:
    """The settings files that mention the agent, directly or through an EnvironmentFile."""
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
    """The processes that have loaded the agent, or that may yet load it or pass it to a child."""
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            # Both are needed, because a process that sets its title overwrites `environ`.
            views = (live_folder(int(folder.name)) / name for name in ("environ", "maps"))
            if any(bytes(install_paths.AGENT) in view.read_bytes() for view in views):
                name = (folder / "comm").read_text(errors="replace").strip()
                yield f"{name} (pid {folder.name})"
