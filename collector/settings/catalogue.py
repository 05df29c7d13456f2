"""The list of `serve`'s settings. Each is a flag, a variable and a key of the TOML file."""

import argparse
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from collector.base import values
from collector.base.errors import suggestion
from collector.base.sockets import DEFAULT_ADDRESS
from collector.settings.readers import Reader, user_id

VARIABLE_PREFIX = "ITT_COLLECTOR_"
_TRUTHS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}


def _truth(text: str) -> bool:
    if text.lower() not in _TRUTHS:
        hint = suggestion(text.lower(), _TRUTHS)
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false{hint}")
    return _TRUTHS[text.lower()]


def _host_name(text: str) -> str:
    if not (found := re.fullmatch(r"([a-z0-9_-]+(?:\.[a-z0-9_-]+)*)\.?(?::\d+)?", text.lower())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a host name, such as node1.example.org")
    return found[1]


def _owner(text: str) -> tuple[str, int]:
    program, _, user = (part.strip() for part in text.rpartition("="))
    if not program:
        raise argparse.ArgumentTypeError(f"{text!r} is not PROGRAM=USER, such as api=www-data")
    return program, user_id(user)


class Setting(NamedTuple):
    key: str  # the flag without its dashes, and the key in the file
    metavar: str | None  # the name of its value in the help; None for a flag that takes none
    parse: Callable[[str], Any]
    purpose: str  # the help text
    default: str | None = None
    is_repeatable: bool = False

    @property
    def attribute(self) -> str:
        return self.key.replace("-", "_")

    @property
    def variable(self) -> str:
        return VARIABLE_PREFIX + self.attribute.upper()

    @property
    def is_path(self) -> bool:
        return self.metavar in ("DIR", "FILE")


SETTINGS = (
    Setting("listen", "ADDR", values.address, "where to serve HTTP", str(DEFAULT_ADDRESS)),
    Setting(
        "state-dir",
        "DIR",
        str,
        "keep the figures over a restart, and captures of ended processes, here "
        "(default: itt-collector/NAMESPACE in $XDG_STATE_HOME, or in ~/.local/state)",
    ),
    Setting("no-state", None, _truth, "keep nothing on disk", "false"),
    Setting("exits-size", "SIZE", values.size, "keep this much of those captures", "256M"),
    Setting("exits-age", "TIME", values.duration, "keep them for this long", "30d"),
    Setting(
        "max-memory",
        "SIZE",
        values.memory,
        "the daemon's limit (default: a quarter of the machine's, or less in a cgroup)",
    ),
    Setting(
        "debug-dir",
        "DIR",
        values.folder,
        "look for separate debug files here, before /usr/lib/debug",
        is_repeatable=True,
    ),
    Setting("tls-cert", "FILE", values.file_name, "serve HTTPS with this PEM certificate chain"),
    Setting("tls-key", "FILE", values.file_name, "its private key, if that is in another file"),
    Setting("token-file", "FILE", values.file_name, "require the bearer token in this file"),
    Setting(
        "reader",
        "USER",
        Reader.parse,
        "let this user, or @GROUP, read every user's processes on loopback",
        is_repeatable=True,
    ),
    Setting(
        "allow-host",
        "NAME",
        _host_name,
        "also answer requests for this host name",
        is_repeatable=True,
    ),
    Setting("insecure", None, _truth, "serve beyond loopback without TLS or a token", "false"),
    Setting(
        "owner",
        "PROGRAM=USER",
        _owner,
        "reserve this program name for this user's processes",
        is_repeatable=True,
    ),
    Setting("take-over", None, _truth, "displace an ordinary user's daemon; needs root", "false"),
)
