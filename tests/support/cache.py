"""Keeps what tests build or download in build/test-cache, so that each thing is made only once.

All of pytest's workers share the cache, and so do later runs. `make clean` empties it. A test must
copy a cached file before it changes it.
"""

import fcntl
import hashlib
import shutil
from pathlib import Path

from support import REPOSITORY

CACHE = REPOSITORY / "build" / "test-cache"


def contents_digest(paths):
    """A hash of the names and the contents of these files, for use in a cache key."""
    digests = [(str(path), hashlib.sha256(Path(path).read_bytes()).digest()) for path in paths]
    return hashlib.sha256(repr(digests).encode()).hexdigest()


def cached_folder(key, fill):
    """Returns the folder for `key`, after calling `fill(folder)` if it has not been filled yet.

    The `repr` of `key` must cover everything that the result depends on. A worker that asks while
    another is filling the folder waits for it. If `fill` fails or is killed, the next caller starts
    again with an empty folder.
    """
    folder = CACHE / hashlib.sha256(repr(key).encode()).hexdigest()[:16]
    # The folder is filled in place, not renamed when done, because conda writes it into its files.
    filled = folder.with_suffix(".filled")
    CACHE.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (filled.exists() and folder.exists()):
            filled.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            filled.touch()
    return folder
