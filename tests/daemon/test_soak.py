"""Fifty targets and their daemon, stopped and killed at random: 15 minutes under `make stress`."""

import os
import random
import signal
import struct
import subprocess
import time
from collections import Counter
from pathlib import Path

from collector.storage import capture
from support.product import status_bytes

TARGETS = 50
TRUTH = struct.Struct("6Q")
# A killed thread may have made one call that the agent saw but its own file of true figures lacks.
THREADS, LARGEST_BLOCK = 2, 4064
# Each pthread_create makes one allocation of its own, which the true figures lack.
RUNTIME_BLOCK = 1024
# A stopped process gets SIGHUP if its group is orphaned, as when the tests run in the background.
OWN_SESSION = {"start_new_session": True}


class Fleet:
    def __init__(self, program, variables, folder, rng):
        self._program, self._variables, self._folder, self._rng = program, variables, folder, rng
        self.running, self._ended, self.verdicts = [], {}, Counter()
        self._started = 0

    def start(self):
        self._started += 1
        name, interval = f"soak{self._started % 5}", self._rng.choice((0, 0, 1, 65536))
        (truth := self._folder / f"truth-{self._started}").write_bytes(bytes(TRUTH.size))
        own = {"ITT_COLLECTOR_PROGRAM": name, "ITT_COLLECTOR_SAMPLE_BYTES": str(interval)}
        process = subprocess.Popen(
            [self._program, truth, str(self._started)],
            env=os.environ | self._variables | own,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            **OWN_SESSION,
        )
        self.running.append(process)
        with process.stdout:
            assert process.stdout.readline() == b"started\n"

    def end(self, process, number):
        assert process.poll() is None
        self.running.remove(process)
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)
        assert process.wait(timeout=60) == (0 if number == signal.SIGTERM else -number)
        words = TRUTH.unpack(Path(process.args[1]).read_bytes())
        truth = [
            (first + second) % 2**64 for first, second in zip(words[:3], words[3:], strict=True)
        ]
        self._ended[process.pid] = truth, THREADS * (number == signal.SIGKILL)

    def judge(self, exits):
        """Checks each new capture once. A later daemon may write the same one again."""
        for path in exits.glob("*.capture"):
            pid = int(path.name.split(".")[1].split("-")[0])
            if pid in self._ended:
                (process,) = capture.load(str(path)).processes
                self.verdicts[verdict(process, *self._ended.pop(pid))] += 1

    @property
    def unjudged(self):
        return len(self._ended)


def verdict(process, truth, steps_in_doubt):
    allocations, frees, live_bytes = truth
    figures = process.heaps[0].figures
    assert 0 <= figures.allocations - 1 - allocations <= steps_in_doubt
    assert 0 <= figures.frees - frees <= steps_in_doubt
    doubt = steps_in_doubt * LARGEST_BLOCK
    if process.sample_bytes:
        assert process.complete
    if process.sample_bytes > 1:
        # Six standard deviations.
        assert abs(figures.live_bytes - live_bytes) < 6 * (live_bytes * 65536) ** 0.5 + 6 * 65536
        return "estimated"
    assert figures.live_bytes <= live_bytes + RUNTIME_BLOCK + doubt
    if not process.complete:
        return "labelled incomplete"
    assert figures.live_bytes >= live_bytes - doubt
    assert not any(figures.anomalies)
    return "equal"


def test_soak(build, product, start_daemon, tmp_path, namespace, scaled):
    seconds, rng, state = scaled(20, 900), random.Random(1), tmp_path / "state"
    fleet = Fleet(build("hazards/soak.c"), product.variables("--malloc"), tmp_path, rng)
    daemon, memory, faults = start_daemon("--state-dir", state, **OWN_SESSION), [], Counter()

    def churn(duration):
        for _ in range(round(duration / 0.15)):
            target = rng.choice(fleet.running)
            number = rng.choice(
                (signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP, *[signal.SIGCONT] * 3)
            )
            faults[f"target {number.name}"] += 1
            if number in (signal.SIGKILL, signal.SIGTERM):
                fleet.end(target, number)
                fleet.start()
            else:
                target.send_signal(number)
            time.sleep(0.15)

    try:
        for _ in range(TARGETS):
            fleet.start()
        started = time.monotonic()
        while (elapsed := (time.monotonic() - started) / seconds) < 1:
            churn(rng.uniform(0.5, scaled(2, 8)))
            daemon.metrics()
            fleet.judge(state / "exits")
            # One daemon runs for the whole second half, so that a leak of its own would have time
            # to show.
            number = rng.choice(
                (signal.SIGSTOP, *[signal.SIGKILL, signal.SIGTERM] * (elapsed < 0.5))
            )
            faults[f"daemon {number.name}"] += 1
            if elapsed >= 0.5:
                memory.append(status_bytes(daemon.process.pid, "RssAnon"))
            if number == signal.SIGSTOP:
                daemon.process.send_signal(number)
                churn(rng.uniform(0.2, scaled(1, 3)))
                daemon.process.send_signal(signal.SIGCONT)
            else:
                daemon.kill() if number == signal.SIGKILL else daemon.stop()
                churn(rng.uniform(0, 1))
                daemon = start_daemon("--state-dir", state, **OWN_SESSION)
                assert daemon.early_log == ""
        while fleet.running:
            fleet.end(fleet.running[0], signal.SIGTERM)
    finally:
        for process in fleet.running:
            process.kill()
            process.wait()
    assert daemon.stop() == ""
    fleet.judge(state / "exits")
    third = len(memory) // 3
    print(dict(faults), dict(fleet.verdicts), "daemon MiB:", [size >> 20 for size in memory])
    assert fleet.unjudged == 0
    assert len(fleet.verdicts) == 3
    assert max(memory[third:]) < max(memory[: third + 1]) + (8 << 20)
    assert not list(Path("/dev/shm").glob(f"{namespace}.*"))
