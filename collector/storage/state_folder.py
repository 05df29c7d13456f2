"""Where a daemon keeps its state when no --state-dir is given."""

import contextlib
import os
import pwd
from pathlib import Path


def home_folder() -> str:
    home = os.environ.get("HOME", "")
    with contextlib.suppress(OSError, KeyError):
        # Under `sudo -E`, HOME is still the caller's, where root must not make folders.
        if not home or (os.geteuid() == 0 and os.stat(home).st_uid != 0):
            return pwd.getpwuid(os.geteuid()).pw_dir
    return home


def default_state_folder(namespace: str) -> Path | None:
    """$XDG_STATE_HOME/itt-collector/NAMESPACE. None if this user has no home folder."""
    # The XDG specification says to ignore a relative path.
    base = Path(os.environ.get("XDG_STATE_HOME", ""))
    if not base.is_absolute():
        base = Path(home_folder(), ".local/state")
    # "." and ".." are valid namespaces, but not names that a folder can have.
    name = namespace if namespace.strip(".") else namespace.replace(".", "%2E")
    return base / "itt-collector" / name if base.is_absolute() else None
