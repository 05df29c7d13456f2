"""A program that frees all its memory as it ends is still reported as it was while it ran."""

import re

import pytest

from support.outside import eventually
from support.pythons import python

pytestmark = pytest.mark.slow

# It goes on until a file tells it to stop, however long a busy daemon takes to name the leak.
LEAKING = """
import os, time
class Order: pass
kept = []
def leak():
    kept.extend((Order(), "x" * 300 + str(n)) for n in range(20))
while not os.path.exists("stop"):
    leak(); time.sleep(0.005)
"""


def test_its_suspects_and_its_growth_stay_in_the_post_mortem(
    start_daemon, start_target, product, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    daemon = start_daemon("--state-dir", tmp_path / "state")
    variables = {"ITT_COLLECTOR_PROGRAM": "shop"}
    command = (*python(), "-c", LEAKING)
    target = start_target(*command, malloc=True, sample_bytes="4K", variables=variables)

    def has_several_suspects():
        sites = (site for process in daemon.processes(top=10) for site in process["sites"])
        return sum(bool(site["suspect"]) for site in sites) >= 3

    eventually(has_several_suspects)
    (tmp_path / "stop").touch()
    target.finish()
    eventually(lambda: not daemon.processes(top=1)[0]["running"])
    daemon.stop()
    summary = product("report", tmp_path / "state", "--last-exit", "shop").stdout
    assert "\nGrew by" in summary
    suspects = summary.partition("Leak suspects")[2].partition("Top sites")[0]
    # The line's objects come from several parts of the interpreter, and make one entry.
    assert len(re.findall(r"in python\n +<genexpr> +<string>:6", suspects)) == 1, summary
    assert "emptied only as the process ended" in suspects


def test_a_growing_process_is_judged_although_nobody_asks(product):
    script = "import time\nkept = []\nfor _ in range(1300):\n"
    script += "    kept.append(bytes(30_000) + b'x'); time.sleep(0.01)"
    summary = product("run", "--sample-bytes=32K", "--", *python(), "-c", script).stderr
    assert re.search(r"Grew by .* in heap blocks allocated (mostly )?by", " ".join(summary.split()))
    assert re.search(r"Leak suspects.*\n.*\n.*\n +<module> +<string>:4", summary), summary


def test_several_ended_processes_are_answered_for_by_the_one_that_gained_most(product):
    script = "import os, time\nif not os.fork():\n    time.sleep(5); kept = b'x' * (60 << 20)\n"
    script += "    time.sleep(3); os._exit(0)\nos.wait(); os._exit(0)"
    summary = product("run", "--sample-bytes=64K", "--", *python(), "-c", script).stderr
    assert re.search(r"Of these, pid \d+ gained most\. Grew by 6\d\.\d MiB", summary), summary
