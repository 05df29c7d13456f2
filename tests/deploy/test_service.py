"""The installed service, under a real systemd."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from support.machine import booted
from support.outside import eventually, require
from support.product import COMMAND, leaked_under, pick, sites_in

SERVICE = "itt-collector.service"
UNIT = f"/etc/systemd/system/{SERVICE}"
AGENT = "/usr/local/lib/itt-collector/agent.so"
# A service whose program lies in its private /tmp, where only its user can read it. The program
# goes on to its next phase when a line is written to /run/api/in.
TARGET = """
[Service]
User=daemon
UMask=077
PrivateTmp=yes
RuntimeDirectory=api
ExecStart=/bin/sh -c "cp /opt/api /tmp; mkfifo /run/api/in; \\
    exec /tmp/api two_phases 100 1000 <>/run/api/in"
"""
# Stops the daemon's pump, which is the first thread that it starts, until the daemon dies.
FREEZE_PUMP = """
import ctypes, os, sys
tasks = f"/proc/{sys.argv[1]}/task"
# Some releases of uvloop make the kernel start a thread for io_uring first.
own = [t for t in os.listdir(tasks) if not open(f"{tasks}/{t}/comm").read().startswith("iou-")]
pump = sorted(map(int, own))[1]
SEIZE, INTERRUPT, ANY_THREAD = 0x4206, 0x4207, 0x40000000
for request in (SEIZE, INTERRUPT):
    assert ctypes.CDLL(None).ptrace(request, pump, None, None) == 0
while os.WIFSTOPPED(os.waitpid(pump, ANY_THREAD)[1]):
    pass
"""


@pytest.fixture
def machine(tmp_path, loads):
    with booted(tmp_path, {sys.prefix, sys.base_prefix}) as machine:
        shutil.copy(loads, machine.root / "opt/api")
        machine.write("/etc/systemd/system/api.service", TARGET)
        yield machine


def api_holding(machine, dropped):
    """Waits until the function `dropped` of the service holds this many bytes. Returns its JSON."""

    def probe():
        report = json.loads(machine.attempt(COMMAND, "report", "--format=json").stdout or "{}")
        found = [p for p in report.get("processes", []) if p["program"] == "api"]
        return [p for p in found if leaked_under(p, "dropped") == dropped and sites_in(p, "kept")]

    (process,) = eventually(probe)
    return process


def start_api(machine, *flags):
    machine(COMMAND, "install-service", "--target=api", *flags)
    machine("systemctl", "restart", "api")
    return api_holding(machine, 100_000)


def capabilities(machine, pid):
    return int(re.search(r"CapPrm:\t(\w+)", machine("cat", f"/proc/{pid}/status"))[1], 16)


def test_it_collects_another_user_through_an_upgrade_and_is_removed(machine):
    before = start_api(machine, "--sample-bytes=0")
    assert pick(before, "user_id", "complete") == (1, True)
    assert before["resident_bytes"] > 0
    assert before["memory"]["parts"]["files"] > 0
    assert sites_in(before, "kept")[0]["frames"][0]["line"]
    segment = f"/dev/shm/itt-collector.{before['id']}.seg"
    assert "denied" in machine.attempt("setpriv", "--reuid=2", "head", "-c1", segment).stderr
    daemon = machine.show(SERVICE, "MainPID")
    (worker,) = machine("cat", f"/proc/{daemon}/task/{daemon}/children").split()
    assert (capabilities(machine, daemon), capabilities(machine, worker)) == (0x8000A, 0)
    printed = machine(COMMAND, "env", "--malloc", "--jit")
    assert f"LD_PRELOAD={AGENT}\n" in printed
    assert "=/usr/local/lib/itt-collector/itt_jit_profiler.so\n" in printed
    (greeting,) = [e for e in machine.journal(SERVICE) if e["_PID"] == daemon]
    assert (greeting["PRIORITY"], greeting["MESSAGE"][:12]) == ("6", "serving http")

    assert machine("systemd-analyze", "verify", "--recursive-errors=no", UNIT) == ""
    machine("systemd-analyze", "security", "--offline=true", "--threshold=30", UNIT)

    # Make the installed agent differ from the package's, as it would after an upgrade.
    agent = machine.root / AGENT[1:]
    with agent.open("ab") as earlier_release:
        earlier_release.write(b"earlier")
    machine(COMMAND, "install-service")
    assert not agent.read_bytes().endswith(b"earlier")
    assert f"{AGENT} (deleted)" in machine("cat", f"/proc/{before['pid']}/maps")
    assert machine.show(SERVICE, "MainPID") != daemon
    machine.write("/run/api/in", "\n")
    after = api_holding(machine, 0)
    assert pick(after, "id", "running", "complete") == (before["id"], True, True)
    assert leaked_under(after, "kept") == 100_000

    machine("systemctl", "restart", "api")
    eventually(lambda: not (machine.root / segment[1:]).exists())
    removal = machine.attempt(COMMAND, "install-service", "--remove")
    assert (removal.returncode, machine.show(SERVICE, "LoadState")) == (0, "not-found")
    assert f"api (pid {machine.show('api', 'MainPID')})" in removal.stderr
    assert agent.exists()
    machine("systemctl", "restart", "api")
    machine(COMMAND, "install-service", "--remove")
    assert not agent.parent.exists()
    assert (machine.show("api", "ActiveState"), machine.show("api", "Environment")) == (
        "active",
        "",
    )


def seen(machine):
    """The names of the running programs that report."""
    report = json.loads(machine(COMMAND, "report", "--format=json"))
    return {process["program"] for process in report["processes"] if process["running"]}


def test_debians_hardened_redis_reports(machine):
    require("redis-server")
    unit = Path("/lib/systemd/system/redis-server.service").read_text()
    assert "NoExecPaths=/\n" in unit
    machine.write("/etc/systemd/system/redis-server.service", unit)
    machine("install", "--directory", "--owner=redis", "/var/lib/redis", "/var/log/redis")
    machine("sh", "-c", "echo 'port 0\nunixsocket /run/redis/socket' >> /etc/redis/redis.conf")
    machine(COMMAND, "install-service", "--target=redis-server")
    machine("systemctl", "restart", "redis-server")
    machine("redis-cli", "-s", "/run/redis/socket", "setrange", "key", "40000000", "x")
    (redis,) = json.loads(machine(COMMAND, "report", "--format=json"))["processes"]
    assert str(redis["pid"]) == machine.show("redis-server", "MainPID")
    assert redis["heaps"][0]["live_bytes"] > 40_000_000
    machine(COMMAND, "doctor", redis["pid"])

    # Without the exception, doctor finds the cause, although redis overwrites its environment.
    drop_in = "/etc/systemd/system/redis-server.service.d/itt-collector.conf"
    machine("sed", "-i", "/^ExecPaths/d", drop_in)
    machine("systemctl", "daemon-reload")
    machine("systemctl", "restart", "redis-server")
    pid = machine.show("redis-server", "MainPID")
    assert "NoExecPaths" in machine.attempt(COMMAND, "doctor", pid).stdout


SANDBOXES = {
    "read-only": "ReadOnlyPaths=/",
    "no-local": "TemporaryFileSystem=/usr/local:ro\nNoExecPaths=/\nExecPaths=/opt /usr/lib",
    "empty-root": "TemporaryFileSystem=/:ro\nBindReadOnlyPaths=/opt /usr/lib /lib -/lib64",
    "chroot": (
        "RootDirectory=/srv\nBindReadOnlyPaths=/opt /usr/lib /lib -/lib64\nPrivateDevices=yes\n"
        "NoExecPaths=+/\nExecPaths=+/opt +/usr/lib +/lib -+/lib64"
    ),
    "denied-calls": "SystemCallFilter=~@ipc @chown flock fchmod",
    "listed-calls": "SystemCallFilter=@basic-io @file-system",
    "dynamic": "DynamicUser=yes\nPrivateUsers=yes\nPrivateDevices=yes\nPrivateIPC=yes",
}


def test_services_in_other_sandboxes_report(machine):
    (machine.root / "srv").mkdir(exist_ok=True)
    machine("mkfifo", "/run/never")
    for name, sandbox in SANDBOXES.items():
        user = "" if "DynamicUser" in sandbox else "User=daemon"
        machine.write(
            f"/etc/systemd/system/{name}.service",
            f"[Service]\nExecStart=/opt/api two_phases 100 1000\n{user}\n{sandbox}\n"
            "StandardInput=file:/run/never\nStandardOutput=journal\n"
            f"Environment=ITT_COLLECTOR_PROGRAM={name}\n",
        )
    machine(COMMAND, "install-service", *(f"--target={name}" for name in SANDBOXES))
    # While this end is open and silent, the programs wait in their first phase.
    with (machine.root / "run/never").open("r+b", buffering=0):
        machine("systemctl", "start", *SANDBOXES)
        eventually(lambda: seen(machine) == set(SANDBOXES))


def test_the_user_who_ran_sudo_reads_everything_and_others_do_not(machine):
    machine("env", "SUDO_USER=deleted", COMMAND, "install-service")
    machine("env", "SUDO_USER=bin", COMMAND, "install-service")
    start_api(machine, "--sample-bytes=0")
    fetch = r"exec 3<>/dev/tcp/127.0.0.1/10770; printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3; cat <&3"
    assert 'program="api"' in machine("setpriv", "--reuid=bin", "bash", "-c", fetch)
    assert " 403 Forbidden" in machine("setpriv", "--reuid=nobody", "bash", "-c", fetch)


def test_it_comes_back_after_a_kill_and_after_a_hang(machine):
    quicker = "[Service]\nWatchdogSec=2\nRestartSec=0\n"
    machine.write(f"{UNIT}.d/quicker.conf", quicker)
    process = start_api(machine, "--sample-bytes=1")
    faults = (("kill", "-KILL"), ("kill", "-STOP"), (sys.executable, "-c", FREEZE_PUMP))
    for restarts, fault in enumerate(faults, 1):
        machine(*fault, machine.show(SERVICE, "MainPID"))
        eventually(lambda n=restarts: int(machine.show(SERVICE, "NRestarts")) >= n)
        eventually(lambda: machine.show(SERVICE, "ActiveState") == "active")
        assert pick(api_holding(machine, 100_000), "id", "running") == (process["id"], True)
    log = [entry["MESSAGE"] for entry in machine.journal(SERVICE)]
    assert sum("Watchdog timeout" in line for line in log) >= 2
    assert any("the daemon has stalled" in line for line in log)


def test_root_reads_a_guarded_service_and_bad_settings_do_not_stop_it(machine):
    machine.write("/etc/itt-collector/token", "0123456789abcdef\n")
    pair = ("-keyout", "/etc/itt-collector/pair.pem", "-out", "/etc/itt-collector/pair.pem")
    machine("openssl", "req", "-x509", "-newkey", "ed25519", "-noenc", "-subj", "/CN=node", *pair)
    settings = 'tls-cert = "pair.pem"\ntoken-file = "token"\n'
    machine.write("/etc/itt-collector/config.toml", settings)
    assert start_api(machine, "--sample-bytes=0")["modules"][0]["start"]
    machine.write("/etc/itt-collector/config.toml", 'lisen = "1"')
    assert "did you mean listen?" in machine.attempt(COMMAND, "install-service").stderr
    assert machine.show(SERVICE, "ActiveState") == "active"
    mistyped = machine.attempt(COMMAND, "install-service", "--target=apy")
    assert "there is no apy.service; did you mean api?" in mistyped.stderr
