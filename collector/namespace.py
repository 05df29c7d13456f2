"""A namespace: the files in /dev/shm that one daemon and its targets share.

    NAMESPACE.daemon      locked by the daemon while it runs; holds its PID and address as JSON
    NAMESPACE.PID-ID.new  a segment that a process is still setting up
    NAMESPACE.PID-ID.seg  a segment, locked by its process while that runs
    NAMESPACE.unobserved-UID  counts of that user's processes that got no segment; they all lock it

agent/segment/shm_folder.c is the agent's side of the same names.
"""

import contextlib
import fcntl
import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from collector.base.errors import USAGE_ERROR, UserError, reason
from collector.layout import MAX_NAMESPACE

OWN_SHM_FOLDER = Path("/dev/shm")
# `attach --for` changes this to the target's folder, if that is another.
SHM_FOLDER = OWN_SHM_FOLDER
SMALLEST_SEGMENT = 96 << 10
VARIABLE = "ITT_COLLECTOR_NAMESPACE"
DEFAULT = "itt-collector"
NAME_RULE = f"at most {MAX_NAMESPACE} letters, digits, '_', '.' or '-'"
_RUN_DIGITS = 12
_PRIVATE_LOCK = re.compile(rf"(.+\.run-[0-9a-f]{{{_RUN_DIGITS}}})\.daemon")
# An agent tests for a daemon by taking the lock for a moment, so a new daemon retries this long.
_LOCK_PATIENCE_SECONDS = 0.3
# How long `serve --take-over` waits for the daemon that it displaces to stop.
_DEPARTURE_SECONDS = 4


def shm_free_bytes() -> int | None:
    """None if /dev/shm has no size limit. Mounted with size=0, it reports 0 bytes free of 0."""
    room = os.statvfs(SHM_FOLDER)
    return room.f_bavail * room.f_frsize if room.f_blocks else None


def is_shm_full() -> bool:
    """Whether /dev/shm lacks the bytes or the inode for one more segment."""
    room, free = os.statvfs(SHM_FOLDER), shm_free_bytes()
    return (free is not None and free < SMALLEST_SEGMENT) or bool(
        room.f_files and not room.f_favail
    )


def is_locked(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    return False


def exclusive_lockers(inode: int) -> list[int]:
    """The PIDs, in our PID namespace, that hold an exclusive lock on this file in /dev/shm."""
    with contextlib.suppress(OSError):
        device = SHM_FOLDER.stat().st_dev
        file = f"{os.major(device):02x}:{os.minor(device):02x}:{inode}"
        lock = rf"\d: FLOCK +\w+ +WRITE +(\d+) {file} "
        return list(map(int, re.findall(lock, Path("/proc/locks").read_text())))
    return []


def _user_of(pid: int) -> int | None:
    with contextlib.suppress(OSError):
        status = Path(f"/proc/{pid}/status").read_bytes()
        return int(re.findall(rb"^Uid:\t(\d+)", status, re.MULTILINE)[0])
    return None


@contextlib.contextmanager
def opened(file_name: str, access: int = os.O_RDONLY) -> Iterator[int]:
    # Any user can put a link or a pipe under one of our names, so neither follow nor wait.
    descriptor = os.open(SHM_FOLDER / file_name, access | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def remove(file_name: str) -> None:
    with contextlib.suppress(OSError):
        (SHM_FOLDER / file_name).unlink()


def made_at_if_abandoned(file_name: str) -> float | None:
    """When the file was made, if its process has ended (nobody holds its lock). Otherwise None."""
    with contextlib.suppress(OSError), opened(file_name) as descriptor:
        return None if is_locked(descriptor) else os.fstat(descriptor).st_ctime
    return None


def owner_of(file_name: str) -> int | None:
    with contextlib.suppress(OSError):
        return (SHM_FOLDER / file_name).lstat().st_uid
    return None


def remove_if_abandoned(file_name: str, least_age: float = 0) -> None:
    with contextlib.suppress(OSError), opened(file_name) as descriptor:
        if time.time() - os.fstat(descriptor).st_mtime >= least_age and not is_locked(descriptor):
            remove(file_name)


def is_valid_name(name: str) -> bool:
    return bool(re.fullmatch(rf"[A-Za-z0-9_.-]{{1,{MAX_NAMESPACE}}}", name))


class Namespace:
    def __init__(self, name: str) -> None:
        if not is_valid_name(name):
            raise UserError(f"{VARIABLE} must be {NAME_RULE}, not {name[:80]!r}", USAGE_ERROR)
        self.name = name
        self.launches_file = f"{name}.launches"  # only `check` makes it
        self._segment = re.compile(rf"{re.escape(name)}\.([0-9]+-[0-9a-f]+)\.(?:seg|new)")
        self._run_prefix = name[: MAX_NAMESPACE - len(".run-") - _RUN_DIGITS] + ".run-"
        self._lock_path = SHM_FOLDER / f"{name}.daemon"
        self._held_file: os.stat_result | None = None
        self._took_over = False

    @classmethod
    def from_environment(cls) -> "Namespace":
        return cls(os.environ.get(VARIABLE) or DEFAULT)

    def private(self) -> "Namespace":
        """A namespace for one `run`, which no other daemon sees."""
        return Namespace(self._run_prefix + os.urandom(_RUN_DIGITS // 2).hex())

    def of_runs(self) -> list["Namespace"]:
        """The private namespaces that were made from this one."""
        locks = SHM_FOLDER.glob(f"{self._run_prefix}{'[0-9a-f]' * _RUN_DIGITS}.daemon")
        return [Namespace(lock.stem) for lock in locks]

    def segment_files(self) -> dict[str, str]:
        """Maps the file name of each segment, finished or not, to its process's id."""
        matches = map(self._segment.fullmatch, os.listdir(SHM_FOLDER))
        return {match[0]: match[1] for match in matches if match}

    def unobserved_files(self) -> list[str]:
        """The names of the files that count the processes without a segment, one for each user."""
        prefix = f"{self.name}.unobserved-"
        names = (name for name in os.listdir(SHM_FOLDER) if name.startswith(prefix))
        return [name for name in names if name.removeprefix(prefix).isdecimal()]

    def remove_segments(self) -> None:
        remove(self.launches_file)
        for file_name in (*self.segment_files(), *self.unobserved_files()):
            remove(file_name)

    def _remove_unused_counts(self) -> None:
        """A file stays, for the next daemon, while any running process may still add to it."""
        for file_name in self.unobserved_files():
            with contextlib.suppress(OSError), opened(file_name) as descriptor:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                remove(file_name)

    def daemon(self) -> dict[str, object] | None:
        """The running daemon's description from the lock file, or None if there is no daemon."""
        with contextlib.suppress(OSError), opened(self._lock_path.name) as descriptor:
            if is_locked(descriptor):
                with contextlib.suppress(ValueError, TypeError):
                    return dict(json.loads(os.read(descriptor, 1024)))
                return {}
        return None

    def _taken(self, first: dict[str, object]) -> UserError:
        return UserError(
            f"a daemon already serves the namespace {self.name} "
            f"(pid {first.get('pid', 'unknown')}, {first.get('url') or 'no address'}); "
            f"stop it, or set {VARIABLE}"
        )

    def refuse_second_daemon(self) -> None:
        if (first := self.daemon()) is not None:
            raise self._taken(first)

    def _try_lock(self) -> int | None:
        flags = os.O_NOFOLLOW | os.O_NONBLOCK
        try:
            descriptor = os.open(self._lock_path, flags | os.O_RDWR | os.O_CREAT, 0o644)
        except PermissionError:
            # Another user's daemon left it behind. It can still be locked, though not written.
            descriptor = os.open(self._lock_path, flags | os.O_RDONLY)
        with contextlib.suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # A daemon that was just leaving has removed the file that we opened.
            if os.path.samestat(os.fstat(descriptor), self._lock_path.stat()):
                return descriptor
        os.close(descriptor)
        return None

    def may_be_taken_over(self) -> bool:
        """True unless root or our own user holds the lock.

        Any user can create or lock the file, and could otherwise keep the service from starting.
        """
        try:
            status = self._lock_path.lstat()
        except FileNotFoundError:
            return True
        # A holder in another PID namespace is not listed, so assume that it is the file's owner.
        users = set(map(_user_of, exclusive_lockers(status.st_ino))) or {status.st_uid}
        return self.daemon() is None or not users & {0, os.geteuid()}

    def _replace_lock(self) -> int:
        """Renames a locked file over the old one, leaving no moment for another user to lock it."""
        draft = f"{self._lock_path}.{os.urandom(8).hex()}"
        descriptor = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            try:
                os.rename(draft, self._lock_path)
            except IsADirectoryError:
                self._lock_path.rename(f"{draft}.aside")
                os.rename(draft, self._lock_path)
        except OSError:
            os.close(descriptor)
            os.unlink(draft)
            raise
        return descriptor

    def _displace(self) -> int:
        """Takes the lock from its holder, and waits a little for that process to let go.

        A daemon notices that it was displaced and stops. Any other holder is left to itself.
        """
        with contextlib.ExitStack() as stack:
            earlier = None
            with contextlib.suppress(OSError):
                earlier = stack.enter_context(opened(self._lock_path.name))
            descriptor, deadline = self._replace_lock(), time.monotonic() + _DEPARTURE_SECONDS
            self._describe(descriptor, {"pid": os.getpid(), "took_over": True})
            while earlier is not None and is_locked(earlier) and time.monotonic() < deadline:
                time.sleep(0.05)
        return descriptor

    @staticmethod
    def _describe(descriptor: int, about: Mapping[str, object]) -> None:
        with contextlib.suppress(OSError):
            os.fchmod(descriptor, 0o644)  # every user's agent must be able to test the lock
            os.ftruncate(descriptor, 0)
            os.pwrite(descriptor, json.dumps(about).encode(), 0)

    def is_displaced(self) -> bool:
        """Whether another daemon has taken our namespace over. Two must not read one segment."""
        with contextlib.suppress(OSError):
            status = self._lock_path.lstat()
            if self._held_file and not os.path.samestat(status, self._held_file):
                # A daemon that took over never yields: any user could make the new lock file.
                return not self._took_over and bool((self.daemon() or {}).get("took_over"))
        return False

    def _lock(self, take_over: bool) -> int:
        deadline = time.monotonic() + _LOCK_PATIENCE_SECONDS
        try:
            if take_over and self.may_be_taken_over():
                return self._displace()
            while (descriptor := self._try_lock()) is None and time.monotonic() < deadline:
                time.sleep(0.01)
        except OSError as error:
            raise UserError(f"cannot create {self._lock_path}: {reason(error)}") from error
        if descriptor is None:
            raise self._taken(self.daemon() or {})
        return descriptor

    @contextlib.contextmanager
    def held(self, url: str | None, control: str, *, take_over: bool = False) -> Iterator[None]:
        """Makes this process the namespace's daemon."""
        descriptor = self._lock(take_over)
        self._held_file, self._took_over = os.fstat(descriptor), take_over
        try:
            about = {"pid": os.getpid(), "url": url, "control": control, "took_over": take_over}
            self._describe(descriptor, about)
            yield
        finally:
            if not self.is_displaced():
                remove(self._lock_path.name)
                self._remove_unused_counts()
            os.close(descriptor)


def remove_abandoned_runs() -> None:
    """Removes the segments and lock files of each `run` that was killed."""
    with contextlib.suppress(OSError):
        for match in filter(None, map(_PRIVATE_LOCK.fullmatch, os.listdir(SHM_FOLDER))):
            with contextlib.suppress(UserError, FileNotFoundError):
                namespace = Namespace(match[1])
                # An empty lock file belongs to a run that is just starting.
                if (SHM_FOLDER / match[0]).stat().st_size and namespace.daemon() is None:
                    namespace.remove_segments()
                    remove(match[0])
