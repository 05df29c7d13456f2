"""How soon after its first allocation generated code has its name, in a report and in a scrape."""

import os
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

import harness
from harness import Daemon, reply_to_line, row, running

REPOSITORY = Path(__file__).absolute().parents[1]
PROGRAMS, ITTAPI = REPOSITORY / "tests/programs", REPOSITORY / "build/ittapi"
ROUNDS, MOST_SECONDS, PATIENCE_SECONDS = 5, 2, 10
ROUTES = {"a report": "/api/v1/report", "a scrape": "/metrics"}


def seconds_until_named(
    command: Sequence[str | Path], name: str, route: str, daemon: Daemon, scratch: Path
) -> float:
    """The command must print a line when it is ready, and allocate when it is sent one."""
    variables = os.environ | harness.variables("--malloc", "--jit")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with running(*map(str, command), env=variables, cwd=scratch, **pipes) as target:
        assert target.stdout
        target.stdout.readline()
        began = time.perf_counter()
        reply_to_line(target)
        while name not in daemon.get(route) and time.perf_counter() < began + PATIENCE_SECONDS:
            time.sleep(0.02)
        Path(f"/tmp/perf-{target.pid}.map").unlink(missing_ok=True)
        return time.perf_counter() - began


def main(scratch: Path) -> list[bool]:
    sources = (PROGRAMS / "generated/reporting_jit.c", ITTAPI / "src/ittnotify/jitprofiling.c")
    flags = ("-O2", "-g", "-D_GNU_SOURCE", f"-I{PROGRAMS}", f"-I{ITTAPI}/include")
    subprocess.run(["gcc", *flags, *sources, "-o", scratch / "jit"], check=True)
    node = ("node", "--perf-basic-prof", "--interpreted-frames-native-stack")
    runtimes = {
        "node's perf map": ((*node, PROGRAMS / "generated/buffers.js"), "keepBuffer"),
        "the JIT API": ((scratch / "jit", "waiting"), "reported early"),
    }
    verdicts = []
    for source, (command, name) in runtimes.items():
        for view, route in ROUTES.items():
            taken = []
            for _ in range(ROUNDS):
                # A new daemon each time, which has neither the name nor the program's symbols.
                with harness.daemon(scratch) as daemon:
                    taken.append(seconds_until_named(command, name, route, daemon, scratch))
            subject = f"From {source} to {view}, at the slowest"
            verdicts.append(row(subject, max(taken), "s", MOST_SECONDS))
    return verdicts


if __name__ == "__main__":
    harness.run(main, "node")
