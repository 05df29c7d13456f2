"""What it costs to know the parts of resident memory, and to record mappings."""

import statistics
import subprocess
import time
from pathlib import Path

import harness
from harness import compiled, reply_to_line, row, running

WATCHED_SECONDS = 60


def processor_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def slowest_ms(target: subprocess.Popen[str], seconds: float) -> list[float]:
    """The target's slowest mmap and slowest page fault, from now on for so long."""
    reply_to_line(target)
    time.sleep(seconds)
    return [1000 * float(each) for each in reply_to_line(target).split()]


def watched(scratch: Path, program: str, mebibytes: int, mappings: int, seconds: int) -> list[bool]:
    settings = [f"{name}={value}" for name, value in harness.variables("--malloc").items()]
    command = ("env", *settings, program, str(mebibytes), str(mappings))
    with running(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as target:
        assert target.stdout
        target.stdout.readline()
        alone = slowest_ms(target, seconds / 3)
        with harness.daemon(scratch) as daemon:
            began = time.monotonic()
            while not any(process["memory"] for process in daemon.processes()):
                time.sleep(0.05)
            first_parts, before = time.monotonic() - began, processor_seconds(daemon.pid)
            slowest = slowest_ms(target, seconds)
            share = 100 * (processor_seconds(daemon.pid) - before) / seconds
    print(f"{mebibytes:,} MiB in", f"{mappings:,} mappings" if mappings else "one shared mapping")
    return [
        row("  Its parts are known after", first_parts, "s", 4),
        row("  The daemon, of a core", share, "%", 2),
        row("  Its slowest mmap", slowest[0], "ms", beside=f"with no daemon: {alone[0]:.2f} ms"),
        row("  Its slowest page fault", slowest[1], "ms", beside=f"likewise: {alone[1]:.2f} ms"),
    ]


def hook(scratch: Path, program: str) -> bool:
    """The yardstick is a block that is sampled, with its stack, between the same system calls."""
    settings = harness.variables("--malloc", "--sample-bytes=1")
    with harness.daemon(scratch):
        rounds = (
            map(float, line.split())
            for line in harness.timed([program], settings).output.splitlines()
        )
        pair, mapping, block = map(statistics.median, zip(*rounds, strict=True))
    beside = f"the pair: {pair:.0f} ns; a sampled malloc and free: {block:.0f} ns"
    return row("Added to an mmap and munmap pair", mapping, "ns", beside=beside)


def measure(scratch: Path) -> list[bool]:
    program = compiled("mapped", scratch)
    return [
        *watched(scratch, program, 10 << 10, 60_000, WATCHED_SECONDS),
        *watched(scratch, program, 10 << 10, 1, WATCHED_SECONDS // 2),
        # The worst case: the largest mapping whose proportional size the kernel is asked for.
        *watched(scratch, program, 1000, 0, WATCHED_SECONDS // 4),
        hook(scratch, program),
    ]


if __name__ == "__main__":
    harness.run(measure)
