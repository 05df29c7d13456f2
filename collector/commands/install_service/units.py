"""Makes the text of the daemon's unit and of a target's drop-in from the files in deploy/."""

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from collector import namespace
from collector.base import install_paths
from collector.base.errors import UserError
from collector.commands.install_service import existing
from collector.commands.install_service.sandbox import Allowance
from collector.environment import ITT_VARIABLE, SAMPLE_BYTES, split_preloads
from collector.settings.readers import MAY_BE_ABSENT

_START = "ExecStart=/usr/bin/env"
_USER_NAME = r"\w[\w.@-]*"
# The daemon has its own copies of these (PrivateTmp), so an installation there must be mounted in.
_PRIVATE_FOLDERS = ("/tmp", "/var/tmp")
# In a drop-in, the exceptions to the service's sandbox run from this line to the end.
_SANDBOX_HEADING = "# The agent needs these exceptions to the service's sandbox.\n"


def _quoted(word: str) -> str:
    """Escapes a word so that systemd reads it literally."""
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
    """The installed unit's namespace. An upgrade keeps it, since running targets report there."""
    text = existing.text_of(install_paths.under(root, install_paths.UNIT))
    found = re.search(rf"(?m)^Environment={namespace.VARIABLE}=(\S+)", text)
    return found[1] if found else namespace.DEFAULT


def installed_readers(root: Path) -> list[str]:
    """The users whom earlier runs of `install-service` made readers."""
    text = existing.text_of(install_paths.under(root, install_paths.UNIT))
    return re.findall(rf" --reader=({_USER_NAME}){re.escape(MAY_BE_ABSENT)}", text)


def sudo_user() -> str | None:
    """The user who ran this command through sudo or doas, unless that is root."""
    name = os.environ.get("SUDO_USER") or os.environ.get("DOAS_USER") or "root"
    if not re.fullmatch(_USER_NAME, name):  # such as DOMAIN\name, which a unit would have to quote
        name = os.environ.get("SUDO_UID", "")
    return name if re.fullmatch(_USER_NAME, name) and name not in ("root", "0") else None


def daemon_unit(space: namespace.Namespace, readers: Iterable[str]) -> bytes:
    """The text of the daemon's unit."""
    if "=" in sys.executable:
        raise UserError(f"env cannot start {sys.executable}; install under a path without '='")
    text = (install_paths.SHIPPED / "systemd" / install_paths.SERVICE).read_text()
    hidden = [f for f in installation() if any(map(f.resolve().is_relative_to, _PRIVATE_FOLDERS))]
    lines = [f"BindReadOnlyPaths={_quoted(str(folder))}" for folder in hidden]
    # -I makes Python ignore PYTHONPATH and users' folders, through which code could gain the
    # daemon's capabilities.
    command = f"{_quoted(sys.executable).replace('$', '$$')} -I -m collector"
    added = "".join(f"{line}\n" for line in lines)
    text = text.replace(
        "SyslogIdentifier=", "\n".join([*_namespace_line(space), "SyslogIdentifier="])
    )
    text = text.replace(f"{_START} itt-collector", f"{_START} {command}")
    flags = "".join(f" --reader={name}{MAY_BE_ABSENT}" for name in dict.fromkeys(readers))
    text = re.sub(rf"(?m)^{_START}.*", lambda line: line[0] + flags, text)
    return text.replace("PrivateTmp=yes\n", f"PrivateTmp=yes\n{added}").encode()


def _own_preloads(service: existing.Service) -> list[str]:
    """What the service already preloads, such as an allocator. Our line would replace it."""
    preload = ""
    for each in service.assignments:
        if each.key == "Environment" and not each.is_after_ours:
            found = existing.variable_in(each.value, "LD_PRELOAD")
            preload = preload if found is None else found
    return [path for path in split_preloads(preload) if path != str(install_paths.AGENT)]


def drop_in(
    service: existing.Service, space: namespace.Namespace, *, malloc: bool, sample_bytes: int
) -> str:
    """The text of a drop-in that makes `service` report, without exceptions to its sandbox."""
    opening = (
        (install_paths.SHIPPED / "systemd/target.conf").read_text().partition("\n[Service]")[0]
    )
    # In exact mode a process loses events if it starts before the daemon. A sampled one does not.
    lines = [f"After={install_paths.SERVICE}"] * (not sample_bytes)
    lines += ["", "[Service]", f"Environment={ITT_VARIABLE}={install_paths.AGENT}"]
    if malloc:
        preloads = ":".join([str(install_paths.AGENT), *_own_preloads(service)])
        # These paths come from a unit, so a % in them is one of systemd's specifiers, and stays.
        lines.append("Environment=" + _quoted(f"LD_PRELOAD={preloads}").replace("%%", "%"))
    lines += [f"Environment={SAMPLE_BYTES}={sample_bytes}", *_namespace_line(space)]
    return opening + "".join(f"{line}\n" for line in lines)


def with_allowances(drop_in_text: str, allowances: Iterable[Allowance]) -> bytes:
    """A drop-in whose exceptions to the sandbox are replaced by these."""
    text = drop_in_text.partition(f"\n{_SANDBOX_HEADING}")[0]
    if lines := "".join(f"{line}\n" for each in allowances for line in each.lines):
        text += f"\n{_SANDBOX_HEADING}[Service]\n{lines}"
    return os.fsencode(text)
