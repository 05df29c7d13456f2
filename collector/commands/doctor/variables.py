"""Finds faults in the variables of a process, or of this shell, that keep the agent out."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import PurePath

from collector import namespace
from collector.commands.doctor.findings import RESTART, Findings, problem
from collector.commands.run.program_file import is_agent
from collector.environment import ITT_VARIABLE, preloads

AGENT_NAME = "agent.so"
ALLOCATOR = re.compile(r"lib(?:jemalloc|tcmalloc|mimalloc|tbbmalloc|snmalloc|scudo|hoard|[atl]san)")

# Turns a path as the process knows it into one that we can open.
Locator = Callable[[str], str]


def is_meant_as_agent(path: str, environment: Mapping[str, str]) -> bool:
    return AGENT_NAME in PurePath(path).name or path == environment.get(ITT_VARIABLE)


def named_agents(environment: Mapping[str, str]) -> dict[str, str]:
    """The paths that are meant to be the agent, each with the variable that names it."""
    paths = {p: "LD_PRELOAD" for p in preloads(environment) if is_meant_as_agent(p, environment)}
    return paths | ({path: ITT_VARIABLE} if (path := environment.get(ITT_VARIABLE)) else {})


def stale_paths(environment: Mapping[str, str], locate: Locator) -> Findings:
    """A problem for each path of the agent at which the process does not find the agent."""
    for path, variable in named_agents(environment).items():
        bare = path.strip(" \t\r\"'")
        if os.path.exists(locate(path)):
            if not is_agent(locate(path)):
                yield problem(
                    f"{variable} names {path}, which is not itt-collector's agent",
                    f"replace it, and restart the program: {RESTART}",
                )
        elif bare != path and os.path.exists(locate(bare)):
            yield problem(
                f"{variable} has blanks, quotes or a carriage return around its path: {path!r}",
                "remove them where it is set, and restart the program",
            )
        elif os.path.isabs(path) and os.path.exists(path):
            yield problem(
                f"{variable} names {path}, which the process's own file system lacks",
                "mount the agent into its container or sandbox at that path, and restart it",
            )
        else:
            yield problem(
                f"{variable} is stale: {path} does not exist",
                f"take today's path, and restart the program: {RESTART}",
            )


def bad_namespace(environment: Mapping[str, str]) -> Findings:
    name = environment.get(namespace.VARIABLE, "")
    if name and not namespace.is_valid_name(name):
        yield problem(
            f"{namespace.VARIABLE} is {name[:80]!r}, so the agent stays off",
            f"use {namespace.NAME_RULE}, and restart the program",
        )


def allocator_in_front(environment: Mapping[str, str]) -> Findings:
    paths = preloads(environment)
    agents = [index for index, path in enumerate(paths) if is_meant_as_agent(path, environment)]
    for path in paths[: agents[0]] if agents else ():
        if ALLOCATOR.match(PurePath(path).name):
            reordered = dict.fromkeys([paths[agents[0]], *paths])
            yield problem(
                f"{path} comes before the agent in LD_PRELOAD, and takes every call to malloc",
                f"put the agent first: LD_PRELOAD={':'.join(reordered)}",
            )
