"""Runs a program under Intel's reference collector, whose log tests compare with our figures."""

import os
import re
from collections import Counter

from support.builder import ITTAPI, PLUGIN
from support.outside import output_of

_SOURCE = ITTAPI / "src/ittnotify_refcol/itt_refcol_impl.c"
_SPAN = re.compile(
    r"__itt_(task|frame)_(?:begin|begin_v3|submit_v3)\(.*? domain=(.*?)"
    r"(?: name=(.*) taskid=.*|, time_.*)?$"
)


def logged_spans(build, folder, *command):
    """How many tasks and frames the command begins while not paused, by (kind, domain, name)."""
    includes = (build.itt[0], f"-I{ITTAPI}/src/ittnotify")
    collector = build(str(_SOURCE), *PLUGIN, "-w", *includes, name="reference.so")
    (logs := folder / "logs").mkdir()
    variables = {"INTEL_LIBITTNOTIFY64": str(collector), "INTEL_LIBITTNOTIFY_LOG_DIR": str(logs)}
    output_of(*command, env=os.environ | variables)
    counts, is_paused = Counter(), False
    for line in "".join(log.read_text() for log in logs.iterdir()).splitlines():
        is_paused = "__itt_pause(" in line or (is_paused and "__itt_resume(" not in line)
        if (span := _SPAN.search(line)) and not is_paused:
            counts[span.groups("")] += 1
    assert counts
    return counts
