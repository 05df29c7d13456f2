"""`env`: prints the environment variables that make a process report to the daemon."""

import argparse
import os

from collector.environment import (
    NO_PYTHON,
    SAMPLE_BYTES,
    START_PAUSED,
    agent_variables,
    jit_variables,
    memprof_library_path,
)
from collector.layout import USUAL_SAMPLE_BYTES
from collector.namespace import Namespace


def main(options: argparse.Namespace) -> int:
    if options.memprof_library:
        print(memprof_library_path())
        return 0
    space = Namespace.from_environment()
    variables = agent_variables(space, malloc=options.malloc, inherited=os.environ)
    if options.sample_bytes is not None:
        variables[SAMPLE_BYTES] = str(options.sample_bytes)
    elif options.malloc:
        variables[SAMPLE_BYTES] = str(USUAL_SAMPLE_BYTES)
    if options.jit:
        variables |= jit_variables()
    if options.paused:
        variables[START_PAUSED] = "1"
    if options.no_python:
        variables[NO_PYTHON] = "1"
    for name, value in variables.items():
        print(f"{name}={value}")
    return 0
