"""The demo, and the manual's lists."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from collector.metrics.catalogue import METRICS
from support import REPOSITORY
from support.product import fetch


def test_the_demo_shows_a_growing_leak_and_stops_on_ctrl_c(leaky_service, spawn, namespace):
    script = REPOSITORY / "examples/demo.py"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    demo = spawn(sys.executable, script, leaky_service, process_group=0, **pipes)
    shown = ""
    while len(set(re.findall(r"in (\d+) blocks.*\n.*buffer_get.*\n.*queue_retry", shown))) < 2:
        shown += (line := demo.stdout.readline())
        assert line, demo.stderr.read()
    assert "http/requests" in shown
    assert "<title>itt-collector" in fetch(re.search(r"dashboard is at (\S+)", shown)[1])
    os.killpg(demo.pid, signal.SIGINT)
    rest, errors = demo.communicate(timeout=30)
    assert (demo.returncode, errors) == (0, "")
    assert rest.endswith("The demo has stopped.\n")
    assert not list(Path("/dev/shm").glob(f"{namespace}.*"))


def test_the_reference_lists_every_metric_and_flag(product):
    metrics = (REPOSITORY / "docs/metrics.md").read_text()
    manual = "".join(page.read_text() for page in REPOSITORY.glob("docs/*.md"))
    assert set(re.findall(r"^\| `(itt_\w+)`", metrics, re.MULTILINE)) == set(METRICS)
    for command in ("run", "check", "serve", "env", "report", "top", "status", "diff"):
        flags = set(re.findall(r"--[a-z-]+", product(command, "--help").stdout)) - {"--help"}
        section = manual.split(f"\n## {command}\n")[1].split("\n## ")[0]
        assert flags
        assert {flag for flag in flags if flag not in section} == set()


def test_every_served_call_is_in_the_manual_and_in_a_test_program():
    source = (REPOSITORY / "collector/agent.so.c").read_text()
    served = {
        a or b for a, b in re.findall(r'(?:SERVE\((\w+)\)|\{"__itt_(\w+)",)', source, re.MULTILINE)
    }
    served.remove("call")  # the macro's parameter
    first_cells = re.findall(
        r"^\| (`[^|]+)", (REPOSITORY / "docs/itt.md").read_text(), re.MULTILINE
    )
    assert set(re.findall(r"`(\w+)`", "".join(first_cells))) == served
    programs = "".join(path.read_text() for path in REPOSITORY.glob("tests/programs/**/*.*"))
    assert served - set(re.findall(r"__itt_(\w+)\(", programs)) == set()
