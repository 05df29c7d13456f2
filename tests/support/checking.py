"""Runs `check`, and reads its verdict."""

import json
import os
import subprocess
from typing import NamedTuple

from support.product import COMMAND, functions

PASSED, OVER_LIMIT, USAGE, FAILED, INCONCLUSIVE, OUR_ERROR = 0, 1, 2, 3, 4, 70


class Checked(NamedTuple):
    status: int
    log: str
    result: dict

    @property
    def sites(self):
        """Those that count towards the first limit."""
        return self.result["limits"][0]["sites"]

    def bytes_by(self, name_of):
        totals = {}
        for site in self.sites:
            totals[name_of(site)] = totals.get(name_of(site), 0) + site["bytes"]
        return totals

    @property
    def by_program(self):
        return self.bytes_by(lambda site: site["program"])

    @property
    def by_function(self):
        return self.bytes_by(lambda site: functions(site)[0])


def run_check(folder, *arguments, inside=(), variables=None):
    """`inside` is a command prefix for `check` itself, such as one that changes its user."""
    path = folder / f"{os.urandom(4).hex()}.json"
    done = subprocess.run(
        [*inside, COMMAND, "check", "--json", path, *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        cwd=folder,
        env=os.environ | (variables or {}),
        # Some tests stop it, and a stopped process gets SIGHUP if its group is orphaned meanwhile.
        start_new_session=True,
    )
    assert "Traceback" not in done.stderr, done.stderr
    result = json.loads(path.read_text())
    assert result["exit_status"] == done.returncode
    return Checked(done.returncode, done.stderr, result)


def each_as_its_own_program(command, names):
    """A script that runs the command with each name as its argument, and calls the process that."""
    steps = (f"ITT_COLLECTOR_PROGRAM={name} {command} {name} || exit" for name in names)
    return "sh", "-c", "; ".join(steps)
