"""`doctor`: why a process is not seen, and the fix."""

import argparse

from collector.doctor import findings
from collector.doctor.checkup import checkup
from collector.doctor.examination import examine
from collector.doctor.patient import Patient
from collector.namespace import Namespace
from collector.output import write_stdout
from collector.progress import Progress
from collector.text import printable


def main(options: argparse.Namespace) -> int:
    space = Namespace.from_environment()
    with Progress("examining"):
        if options.pid:
            patient = Patient(options.pid)
            heading = f"{printable(patient.name)} (pid {patient.pid})\n"
            found, ending = list(examine(patient, space)), ""
        else:
            heading, found = "", list(checkup(space))
            ending = "For a process that does not show up: itt-collector doctor PID\n"
    write_stdout([(heading + findings.render(found) + ending).encode()])
    return int(any(finding.is_problem for finding in found))
