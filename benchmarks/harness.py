"""What the benchmarks share: building workloads, running the product, and printing results."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

WORKLOADS = Path(__file__).absolute().with_name("workloads")
COMMAND = str(Path(sys.executable).with_name("itt-collector"))
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))

Environment = dict[str, str]


class Daemon(NamedTuple):
    pid: int
    url: str

    def get(self, route: str) -> str:
        with _DIRECT.open(self.url + route) as reply:
            return str(reply.read().decode())

    def processes(self) -> Any:
        return json.loads(self.get("/api/v1/report?sites=none"))["processes"]


class Timing(NamedTuple):
    seconds: float
    peak_bytes: int  # of the command's largest process
    output: str


def compiled(name: str, scratch: Path, *flags: str, compiler: str = "gcc") -> str:
    """Compiles workloads/NAME.c, and returns the path of the result."""
    program = tempfile.mkdtemp(dir=scratch) + f"/{name}"
    source = WORKLOADS / f"{name}.c"
    subprocess.run([compiler, "-O2", "-g", "-pthread", source, *flags, "-o", program], check=True)
    return program


def least_shim(scratch: Path) -> str:
    """Builds the cheapest possible malloc shim, whose cost sampled mode cannot beat."""
    return compiled("least_shim", scratch, "-shared", "-fPIC", "-fno-plt", "-fno-builtin")


def variables(*flags: str) -> Environment:
    """What `itt-collector env FLAGS` prints, as a dictionary."""
    lines = subprocess.check_output([COMMAND, "env", *flags], text=True).splitlines()
    return dict(line.split("=", 1) for line in lines)


@contextlib.contextmanager
def running(*command: str, **options: Any) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def reply_to_line(target: subprocess.Popen[str]) -> str:
    assert target.stdin
    assert target.stdout
    print(file=target.stdin, flush=True)
    return str(target.stdout.readline())


@contextlib.contextmanager
def daemon(scratch: Path) -> Iterator[Daemon]:
    serve = (COMMAND, "serve", "--listen", "0", "--state-dir", tempfile.mkdtemp(dir=scratch))
    with running(*serve, stderr=subprocess.PIPE) as process:
        greeting = process.stderr.readline() if process.stderr else ""
        if not (url := re.search(r"serving (\S+)", greeting)):
            sys.exit(f"the daemon did not start: {greeting}")
        yield Daemon(process.pid, url[1])


def timed(command: Sequence[str], settings: Environment | None = None) -> Timing:
    """Runs a command with `settings` added to its environment, and exits if it fails."""
    started = time.perf_counter()
    with subprocess.Popen(
        command,
        cwd=WORKLOADS,
        env=os.environ | (settings or {}),
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
    if status:
        sys.exit(f"{' '.join(command)} failed:\n{output}")
    return Timing(time.perf_counter() - started, usage.ru_maxrss << 10, output)


def instructions(command: list[str]) -> int:
    """Counts those of a command that starts with `env`, by valgrind, which needs no counters."""
    settings = [word for word in command[1:] if re.match(r"[A-Z_0-9]+=", word)]
    counting = [
        "valgrind",
        "--tool=cachegrind",
        "--cache-sim=no",
        "--cachegrind-out-file=/dev/null",
    ]
    output = timed(
        ["env", "PYTHONHASHSEED=0", *settings, *counting, *command[1 + len(settings) :]]
    ).output
    return int(re.findall(r"I +refs: +([\d,]+)", output)[-1].replace(",", ""))


def added_percents(bare: list[str], watched: list[str], pairs: int) -> list[float]:
    """How much longer `watched` takes, in pairs of runs that take turns to go first."""
    percents = []
    for turn in range(pairs):
        order = (watched, bare) if turn % 2 else (bare, watched)
        seconds = {command is bare: timed(command).seconds for command in order}
        percents.append(100 * (seconds[False] / seconds[True] - 1))
    return percents


def row(
    subject: str,
    value: float,
    unit: str,
    most: float | None = None,
    beside: str = "",
    *,
    least: float | None = None,
) -> bool:
    """Prints a result, and returns whether it is within its target, `most` or `least`."""
    met = (most is None or value <= most) and (least is None or value >= least)
    target = f"at most {most:g}" if most is not None else f"at least {least:g}" if least else ""
    verdict = f"{'met' if met else 'MISSED'}: {target}" if target else ""
    print(f"{subject:<52}{value:>8.2f} {unit:<4}{verdict:<22}{beside}".rstrip(), flush=True)
    return met


def run(measure: Callable[[Path], list[bool]], *programs: str) -> NoReturn:
    """Runs a benchmark in its own namespace and scratch folder, and exits with 1 on a miss.

    `measure` returns whether each target was met. `programs` are the outside programs that it
    needs.
    """
    if missing := [name for name in ("gcc", *programs) if not shutil.which(name)]:
        sys.exit(f"this benchmark needs {' and '.join(missing)}")
    os.environ["ITT_COLLECTOR_NAMESPACE"] = f"itt-bench-{os.getpid()}"
    with tempfile.TemporaryDirectory() as folder:
        verdicts = measure(Path(folder))
    sys.exit(0 if verdicts and all(verdicts) else 1)
