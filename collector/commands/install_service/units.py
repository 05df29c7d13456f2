"""Fits the shipped unit and drop-in to this installation."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from collector import namespace
from collector.base import install_paths
from collector.base.errors import UserError
from collector.commands.install_service import existing
from collector.environment import ITT_VARIABLE, SAMPLE_BYTES

_START = "ExecStart=/usr/bin/env"
_PRIVATE_FOLDERS = ("/tmp", "/var/tmp")
# The settings of a target that can keep the agent out, or kill the target for it.
_OBSTACLES = {
    "RootDirectory": f"{install_paths.AGENT} must exist inside its root, or ITT calls can crash it",
    "RootImage": f"{install_paths.AGENT} must exist inside its root, or ITT calls can crash it",
    "SystemCallFilter": "make sure that it allows the agent's calls, or the service may be killed",
}


def _quoted(word: str) -> str:
    if not word.isprintable():
        raise UserError(f"systemd cannot be given {word!r}; install under a plainer path")
    word = word.replace("%", "%%")
    if re.fullmatch(r"[\w/.:=@%+-]+", word):
        return word
    return '"' + re.sub(r'(["\\])', r"\\\1", word) + '"'


def installation() -> list[Path]:
    """The folders whose code the service runs."""
    folders = {Path(sys.prefix), Path(sys.base_prefix), install_paths.SHIPPED.parent.parent}
    return sorted(f for f in folders if not any(other in f.parents for other in folders))


def _namespace_line(space: namespace.Namespace) -> list[str]:
    return [f"Environment={namespace.VARIABLE}={space.name}"] * (space.name != namespace.DEFAULT)


def installed_namespace(root: Path) -> str:
    """An upgrade must go on serving the targets that run."""
    text = existing.text_of(install_paths.under(root, install_paths.UNIT))
    found = re.search(rf"(?m)^Environment={namespace.VARIABLE}=(\S+)", text)
    return found[1] if found else namespace.DEFAULT


def daemon_unit(space: namespace.Namespace) -> bytes:
    if "=" in sys.executable:
        raise UserError(f"env cannot start {sys.executable}; install under a path without '='")
    text = (install_paths.SHIPPED / "systemd" / install_paths.SERVICE).read_text()
    hidden = [f for f in installation() if any(map(f.resolve().is_relative_to, _PRIVATE_FOLDERS))]
    lines = [f"BindReadOnlyPaths={_quoted(str(folder))}" for folder in hidden]
    # -I: no variable or user's folder may add code to a process with these capabilities.
    command = f"{_quoted(sys.executable).replace('$', '$$')} -I -m collector"
    added = "".join(f"{line}\n" for line in lines)
    text = text.replace(
        "SyslogIdentifier=", "\n".join([*_namespace_line(space), "SyslogIdentifier="])
    )
    text = text.replace(f"{_START} itt-collector", f"{_START} {command}")
    return text.replace("PrivateTmp=yes\n", f"PrivateTmp=yes\n{added}").encode()


def _preloads_of(root: Path, service: str) -> list[str]:
    """Its own, an allocator for one, which our line would otherwise replace."""
    preload = ""
    for key, value, is_after_ours in existing.assignments(root, service):
        if key == "Environment" and not is_after_ours:
            preload = preload if (found := existing.preload_in(value)) is None else found
    return [
        path for path in re.split("[ :]", preload) if path not in ("", str(install_paths.AGENT))
    ]


def drop_in(
    root: Path, service: str, space: namespace.Namespace, *, malloc: bool, sample_bytes: int
) -> bytes:
    opening = (
        (install_paths.SHIPPED / "systemd/target.conf").read_text().partition("\n[Service]")[0]
    )
    # Only an exact process loses anything by starting first, so only it is made to wait.
    lines = [f"After={install_paths.SERVICE}"] * (not sample_bytes)
    lines += ["", "[Service]", f"Environment={ITT_VARIABLE}={install_paths.AGENT}"]
    if malloc:
        preloads = ":".join([str(install_paths.AGENT), *_preloads_of(root, service)])
        # They come from a unit, so any specifier in them is meant.
        lines.append("Environment=" + _quoted(f"LD_PRELOAD={preloads}").replace("%%", "%"))
    lines += [f"Environment={SAMPLE_BYTES}={sample_bytes}", *_namespace_line(space)]
    return os.fsencode(opening + "".join(f"{line}\n" for line in lines))


def obstacles(root: Path, service: str, *, malloc: bool) -> Iterator[str]:
    overruled = (
        f"{service} sets LD_PRELOAD where it outranks ours; put {install_paths.AGENT} first in it"
    )
    for key, value, is_after_ours in existing.assignments(root, service):
        if key in _OBSTACLES and value and not value.startswith("@system-service"):
            yield f"{service} has {key}: {_OBSTACLES[key]}"
        variables = existing.environment_file(root, value) if key == "EnvironmentFile" else ""
        if malloc and re.search(r"(?m)^\s*LD_PRELOAD\s*=", variables):
            yield f"{overruled} ({value})"
        is_later = key == "Environment" and is_after_ours
        if malloc and is_later and existing.preload_in(value) is not None:
            yield overruled
