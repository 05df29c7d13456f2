"""Makes the changes to the machine, and prints a line for each. A dry run only prints."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from collector.base.errors import UserError, reason
from collector.base.install_paths import under
from collector.base.output import remove_drafts, write_file
from collector.base.text import printable


class Changes:
    def __init__(self, root: Path, *, is_dry_run: bool) -> None:
        self.root, self.is_dry_run = root, is_dry_run
        # The same test as sd_booted(3). A folder given with --root has no running systemd.
        self.has_systemd = root == Path("/") and Path("/run/systemd/system").is_dir()

    @contextlib.contextmanager
    def _step(self, verb: str, what: object) -> Iterator[bool]:
        """Wraps one change: yields False in a dry run, and afterwards prints what was done."""
        try:
            yield not self.is_dry_run
        except OSError as error:
            raise UserError(f"cannot {verb} {what}: {reason(error)}") from error
        # If stdout is closed, as by `| head`, the work must still be finished.
        with contextlib.suppress(BrokenPipeError):
            print("would " * self.is_dry_run + printable(f"{verb} {what}"), flush=True)

    def write(self, path: Path, data: bytes, *, show: bool = False) -> None:
        """Writes a file that differs or is missing. With `show`, a dry run also prints its text.

        The file is replaced by a rename, so a process that has the old one mapped keeps it, and
        no process sees half of the new one.
        """
        place = under(self.root, path)
        with contextlib.suppress(OSError):
            if place.read_bytes() == data and place.stat().st_mode & 0o444 == 0o444:
                return
        with self._step("write", place) as is_real:
            if is_real:
                place.parent.mkdir(parents=True, exist_ok=True)
                remove_drafts(place.parent, place.name)
                write_file(str(place), [data], mode=0o644, durable=True)
        if show and self.is_dry_run:
            print("".join(f"    {line}\n" for line in data.decode(errors="replace").splitlines()))

    def link(self, path: Path, target: Path) -> None:
        if not (place := under(self.root, path)).is_symlink():
            with self._step("link", place) as is_real:
                if is_real:
                    place.parent.mkdir(parents=True, exist_ok=True)
                    place.symlink_to(target)

    def remove(self, path: Path, *, up_to: Path | None = None) -> None:
        """Removes a file, and then the folders that became empty, up to and including `up_to`."""
        if not os.path.lexists(place := under(self.root, path)):
            return
        with self._step("remove", place) as is_real:
            if is_real:
                place.unlink()
                for folder in path.parents if up_to else ():
                    if up_to and folder.is_relative_to(up_to):
                        with contextlib.suppress(OSError):
                            under(self.root, folder).rmdir()

    def systemctl(self, *arguments: str) -> None:
        if not self.has_systemd:
            return
        command = ("systemctl", *arguments)
        with self._step("run", " ".join(command)) as is_real:
            if is_real and (done := subprocess.run(command, capture_output=True)).returncode:
                why = done.stderr.decode(errors="replace").strip().partition("\n")[0]
                raise UserError(
                    f"`{' '.join(command)}` failed: {why} See `journalctl -u itt-collector`"
                )
