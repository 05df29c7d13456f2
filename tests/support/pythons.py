"""Python interpreters to monitor, and ways to read the Python frames of their sites."""

import re
from collections import Counter
from typing import NamedTuple

from collector.analysis.stacks import Stacks
from collector.storage import capture
from support.builder import PROGRAMS
from support.outside import conda_package, require

SCRIPTS = PROGRAMS / "python"
# Debian's is a stripped 3.11, with the interpreter in an executable at a fixed address.
DEBIAN = "debian"
VERSIONS = ("3.10", DEBIAN, "3.12", "3.13", "3.14")
WITH_LIBRARY = "3.13"  # the version that comes with its libpython


def prefix_of(version):
    """The folder of conda-forge's build. "3.14t" is the free-threaded one."""
    number = version.removesuffix("t")
    abi = f"cp{version.replace('.', '')}" if int(number[2:]) >= 13 else "cpython"
    library = [f"libpython={number}.*=*_{abi}"] * (version == WITH_LIBRARY)
    return conda_package(f"python={number}.*=*_{abi}", *library)


def python(version=DEBIAN):
    """A command that starts this interpreter with as little work as it can."""
    path = require("/usr/bin/python3") if version == DEBIAN else prefix_of(version) / "bin/python3"
    return path, "-S"


def named_lines(script):
    """The number of each line that ends with a comment such as `# line: audit`, by that name."""
    numbered = enumerate(script.read_text().splitlines(), start=1)
    return {m[1]: number for number, line in numbered if (m := re.search(r"# line: (\w+)$", line))}


def python_frames(site):
    """The function and line of a JSON site's Python frames, innermost first."""
    return [(f["function"], f["line"]) for f in site["frames"] if f["language"] == "python"]


def by_line(process, script, figure="live_bytes", domain=None):
    """Adds up a JSON process's sites by their innermost line in the script."""
    sums = Counter()
    for site in process["sites"]:
        lines = (frame["line"] for frame in site["frames"] if frame["file"] == str(script))
        if domain in (None, site["domain"]):
            sums[next(lines, None)] += site[figure]
    return sums


class Recording(NamedTuple):
    """What `run` printed, and a process of its capture in the shape of the JSON report."""

    summary: str
    process: dict


def record(product, *command, flags=(), least_bytes=1000, **options):
    """Runs a command, and keeps the sites of its last process that hold at least `least_bytes`.

    The start of an interpreter alone has 10,000 sites, whose JSON would take most of a test's time.
    """
    done = product("run", "-o", "capture", *flags, "--", *command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    process = max(capture.load(f"{product.folder}/capture").processes, key=lambda p: p.started_at)
    stacks, sites = Stacks(process), process.sites
    columns = ("domain", "stack", "live_bytes", "live_blocks", "truncated")
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*map(sites.values, columns))]  # noqa: B905
    held = [row for row in rows if row["live_bytes"] >= least_bytes]
    for row in held:
        row["domain"] = sites.domains[row["domain"]]
        row["frames"] = [frame._asdict() for frame in stacks.frames(row["stack"])]
    heaps = {heap.domain: heap.figures for heap in process.heaps}
    assert process.complete
    return Recording(done.stderr, {"python": process.python, "heaps": heaps, "sites": held})
