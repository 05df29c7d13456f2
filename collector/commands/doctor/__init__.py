"""`doctor`: finds out why the daemon does not see a process, and says how to fix that."""

import argparse

from collector.base.output import write_stdout
from collector.base.progress import Progress
from collector.base.text import printable
from collector.commands.doctor import findings
from collector.commands.doctor.checkup import checkup
from collector.commands.doctor.examination import examine
from collector.commands.doctor.process_info import ProcessInfo
from collector.namespace import Namespace


def main(options: argparse.Namespace) -> int:
    space = Namespace.from_environment()
    with Progress("examining"):
        if options.pid:
            target = ProcessInfo(options.pid)
            heading = f"{printable(target.name)} (pid {target.pid})\n"
            found, ending = list(examine(target, space)), ""
        else:
            heading, found = "", list(checkup(space))
            ending = "For a process that does not show up: itt-collector doctor PID\n"
    write_stdout([(heading + findings.render(found) + ending).encode()])
    return int(any(finding.is_problem for finding in found))
