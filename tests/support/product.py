"""Runs the installed `itt-collector` as a user would, and picks figures out of its JSON report."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from collector.commands import flags as command_flags
from collector.commands import report as report_command
from support.outside import output_of

COMMAND = Path(sys.executable).with_name("itt-collector")
_WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url):
    with _WITHOUT_PROXY.open(url, timeout=60) as reply:
        return reply.read().decode()


def one(items, **fields):
    """The one dictionary in `items` that has these values. Fails if there is none, or several."""
    (found,) = [item for item in items if fields.items() <= item.items()]
    return found


def pick(item, *keys):
    return tuple(item[key] for key in keys)


def functions(site):
    """The names of the functions on a site's stack, innermost first."""
    return [frame["function"] for frame in site["frames"]]


def sites_in(process, function):
    """The sites whose innermost frame is this function's."""
    return [site for site in process["sites"] if functions(site)[:1] == [function]]


def leaked_under(process, function):
    """The live bytes of all sites that have this function anywhere on their stack."""
    return sum(site["live_bytes"] for site in process["sites"] if function in functions(site))


def span_counts(process):
    return {pick(span, "kind", "domain", "name"): span["count"] for span in process["spans"]}


def segments():
    """The segment files in the running test's namespace."""
    return sorted(Path("/dev/shm").glob(f"{os.environ['ITT_COLLECTOR_NAMESPACE']}.*.seg"))


def totals_of(metrics):
    """The counters and histograms among `Daemon.metrics()`, which must never go down."""
    return {
        k: v for k, v in metrics.items() if k[0].endswith(("_total", "_bucket", "_count", "_sum"))
    }


def children(pid):
    """The PIDs of the children of a process's main thread."""
    return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


def status_bytes(pid, field):
    """A size from /proc/PID/status."""
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


class Outcome(NamedTuple):
    """What `itt-collector run` printed, and the processes in its capture, as JSON."""

    stdout: str
    stderr: str
    processes: list
    capture: Path

    @property
    def process(self):
        (process,) = self.processes
        return process


class Product:
    """The `product` fixture. A call runs `itt-collector` with the given arguments."""

    def __init__(self, folder, command=COMMAND):
        self.folder = folder
        self.command = command
        self._variables = {}

    def __call__(self, *arguments, variables=None, **options):
        return subprocess.run(
            [self.command, *arguments],
            capture_output=True,
            text=True,
            cwd=self.folder,
            env=os.environ | (variables or {}),
            **options,
        )

    def run(self, *command, flags=(), status=0, **options):
        """Runs `itt-collector run FLAGS -- COMMAND`, which must exit with `status`."""
        capture = self.folder / "capture"
        done = self("run", "-o", capture, *flags, "--", *command, **options)
        assert done.returncode == status, done.stdout + done.stderr
        return Outcome(done.stdout, done.stderr, self._json_report(capture)["processes"], capture)

    def _json_report(self, capture):
        arguments = ["report", str(capture), "--format=json"]
        if self.command != COMMAND:
            return json.loads(output_of(self.command, *arguments))
        # Hundreds of tests come here. The command's code is installed in this interpreter too, and
        # calling it saves starting another.
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "report.json")
            assert report_command.main(command_flags.parse([*arguments, f"--output={path}"])) == 0
            return json.loads(path.read_text())

    def variables(self, *flags):
        """What `itt-collector env FLAGS` prints, as a dictionary."""
        if flags not in self._variables:
            lines = output_of(self.command, "env", *flags).splitlines()
            self._variables[flags] = dict(line.split("=", 1) for line in lines)
        return dict(self._variables[flags])


class Daemon:
    """A running `itt-collector serve`, and a client for it."""

    def __init__(self, process):
        self.process = process
        self.early_log = ""
        while "set aside" in (greeting := process.stderr.readline()):
            self.early_log += greeting
        assert "serving" in greeting, greeting
        self.url = re.search(r"https?://\S+", greeting)[0]

    def get(self, route):
        return fetch(self.url + route)

    def processes(self, top=None):
        """`top` limits the sites, which spares a test that has very many most of its time."""
        return json.loads(self.get("/api/v1/report" + f"?top={top}" * bool(top)))["processes"]

    def metrics(self):
        """Values by metric and labels. Fails on a duplicate series."""
        families = text_string_to_metric_families(self.get("/metrics"))
        samples = [sample for family in families for sample in family.samples]
        values = {(s.name, frozenset(s.labels.items())): s.value for s in samples}
        assert len(values) == len(samples)
        return values

    def metric(self, metric, **labels):
        return self.metrics().get((metric, frozenset(labels.items())))

    def kill(self):
        self.process.kill()
        assert "Traceback" not in self.process.communicate()[1]

    def stop(self):
        """Stops the daemon, checks that it ended cleanly, and returns its log."""
        self.process.terminate()
        log = self.process.communicate(timeout=60)[1]
        assert self.process.returncode == 0, log
        assert "Traceback" not in log
        return log


class Target:
    """A running test program, which stops at each call of `checkpoint` (programs/common.h)."""

    def __init__(self, process):
        self.process = process

    def reached(self):
        """Waits until the program is at its next checkpoint, and returns that checkpoint's name."""
        line = self.process.stdout.readline()
        assert line, f"the target ended with {self.process.wait()}"
        return line.strip()

    def proceed(self):
        """Lets the program go on from the checkpoint at which it waits."""
        self.process.stdin.write("\n")
        self.process.stdin.flush()

    def finish(self):
        """Lets the program run past all remaining checkpoints, and checks that it succeeds."""
        self.process.communicate(timeout=60)
        assert self.process.returncode == 0


@contextlib.contextmanager
def background(*command, variables=None, **options):
    """Runs a command until the end of the `with` block, with `variables` in its environment."""
    options = {"text": True, "env": os.environ | (variables or {})} | options
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()
