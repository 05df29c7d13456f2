"""Boots a real systemd in a small container, for the tests of the installed service.

systemd runs as PID 1 of new namespaces. It sees the host's files through an overlay, so whatever it
changes goes to memory and is lost afterwards.
"""

import contextlib
import json
import os
import secrets
import signal
import subprocess
from pathlib import Path

from support.outside import eventually, missing, require

SYSTEMD = "/usr/lib/systemd/systemd"
_NAMESPACES = ("--pid", "--mount", "--net", "--uts", "--ipc", "--cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
# These empty targets and the journal are the only units, so none of the host's services starts.
_OUR_TARGETS = ("sysinit", "basic", "multi-user", "shutdown", "sockets")
_JOURNAL = {
    "systemd-journald.socket": (
        "[Unit]\nDefaultDependencies=no\n[Socket]\nListenStream=/run/systemd/journal/stdout\n"
        "ListenDatagram=/run/systemd/journal/socket\nSocketMode=0666\nPassCredentials=yes\n"
    ),
    "systemd-journald.service": (
        "[Unit]\nDefaultDependencies=no\nRequires=systemd-journald.socket\n[Service]\nType=notify\n"
        "ExecStart=/usr/lib/systemd/systemd-journald\nStandardOutput=null\n"
    ),
}
_BOOT = r"""
set -e
work=$1; shift
mount --make-rprivate /
mount -t tmpfs tmpfs "$work/root"
cd "$work/root"
mkdir upper scratch new
mount -t overlay overlay -o lowerdir=/,upperdir=upper,workdir=scratch new
cd new
for folder in run tmp var/tmp var/lib var/log dev etc/systemd; do
    mount -t tmpfs -o mode=755 tmpfs $folder
done
chmod 1777 tmp var/tmp
for folder in "$@"; do mkdir -p ".$folder"; mount --bind -o ro "$folder" ".$folder"; done
for device in null zero full random urandom tty; do cp -a /dev/$device dev/; done
mkdir dev/shm dev/pts dev/mqueue etc/systemd/system run/units
mount -t tmpfs tmpfs dev/shm
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
cp "$work"/units/* run/units/
printf '[Journal]\nReadKMsg=no\nAudit=\nStorage=volatile\n' > etc/systemd/journald.conf
rm -rf etc/itt-collector usr/local/lib/itt-collector usr/local/share/itt-collector
printf '%032x\n' 7 > etc/machine-id
mkdir old
pivot_root . old
umount -l /old
exec env -i container=test SYSTEMD_UNIT_PATH=/etc/systemd/system:/run/units \
    SYSTEMD_GENERATOR_PATH=/nowhere SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/nowhere \
    /usr/lib/systemd/systemd --system --unit=multi-user.target
"""


class Machine:
    """A booted container. A call runs a command in it, which must succeed, and gives its output."""

    def __init__(self, pid):
        self._enter = (require("nsenter"), f"--target={pid}", *_NAMESPACES, "--root", "--wd")
        self.root = Path(f"/proc/{pid}/root")

    def attempt(self, *command, **options):
        """Runs a command that may fail, and returns the CompletedProcess."""
        path = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
        options = {"capture_output": True, "text": True, "env": path, "timeout": 90} | options
        return subprocess.run([*self._enter, *map(str, command)], **options)

    def __call__(self, *command, **options):
        done = self.attempt(*command, **options)
        assert done.returncode == 0, done.stdout + done.stderr + self.attempt("journalctl").stdout
        return done.stdout

    def write(self, path, text):
        (place := self.root / path.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        place.write_text(text)

    def show(self, unit, field):
        """One property of a systemd unit."""
        return self("systemctl", "show", "--value", f"--property={field}", unit).strip()

    def journal(self, unit):
        lines = self("journalctl", "--output=json", f"--unit={unit}").splitlines()
        return list(map(json.loads, lines))


@contextlib.contextmanager
def _child_cgroup():
    """A new cgroup for systemd to manage. It is removed when all its processes have ended."""
    unified = _CGROUPS if (_CGROUPS / "cgroup.procs").exists() else _CGROUPS / "unified"
    own = Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
    group = unified / own / f"itt-test-{secrets.token_hex(4)}"
    try:
        group.mkdir()
    except OSError:
        missing("the right to make a cgroup")
    try:
        yield group
    finally:
        eventually(lambda: "populated 0" in (group / "cgroup.events").read_text())
        for folder, _, _ in os.walk(group, topdown=False):
            os.rmdir(folder)


@contextlib.contextmanager
def booted(work, shared_folders):
    """Yields a Machine. `work` is an empty folder, and `shared_folders` appear inside read-only."""
    unshare = (require("unshare"), *_NAMESPACES, "--fork", "--kill-child")
    if not os.path.exists(SYSTEMD):
        missing("systemd")
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        missing("root's right to make namespaces")
    (work / "root").mkdir()
    (work / "units").mkdir()
    units = {f"{name}.target": "[Unit]\nDefaultDependencies=no\n" for name in _OUR_TARGETS}
    units["multi-user.target"] += "Wants=systemd-journald.service\nAfter=systemd-journald.service\n"
    for name, text in (units | _JOURNAL).items():
        (work / "units" / name).write_text(text)
    with _child_cgroup() as group:
        join = ("sh", "-c", 'echo $$ > "$0" && exec "$@"', group / "cgroup.procs")
        command = (*join, *unshare, "sh", "-c", _BOOT, "sh", work, *shared_folders)
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True) as outer:
            try:
                children = Path(f"/proc/{outer.pid}/task/{outer.pid}/children")
                pid = int(eventually(children.read_text))
                # Before systemd starts, the root has not been switched, and a command would run on
                # the host's own files.
                eventually(lambda: Path(f"/proc/{pid}/comm").read_text() == "systemd\n")
                machine = Machine(pid)
                ready = ("systemctl", "is-active", "multi-user.target")
                eventually(lambda: machine.attempt(*ready).returncode == 0)
                yield machine
            finally:
                outer.send_signal(signal.SIGKILL)
