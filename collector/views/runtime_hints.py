"""Says what a runtime needs to show its own functions on stacks, if a report lacks them."""

import posixpath
from collections.abc import Iterator, Sequence

from collector.model import JVM_FRAME_POINTERS, NODE_INTERPRETED_FRAMES, Location, Process

_NODE_NAMES = (
    f"JavaScript functions have no names. Start node with --perf-basic-prof "
    f"{NODE_INTERPRETED_FRAMES}."
)
_NODE_INTERPRETED = (
    "JavaScript functions that are not compiled yet have no names. Also start node with "
    f"{NODE_INTERPRETED_FRAMES}."
)
_JVM_FRAMES = f"Stacks skip compiled Java methods, unless the JVM runs with {JVM_FRAME_POINTERS}."
_JVM_NAMES = (
    "Some Java methods have no names. Run `jcmd {pid} Compiler.perfmap` while the JVM runs, or "
    "start it with -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit."
)
_OTHER_NAMES = (
    "Some generated code has no names. They come from a perf map (/tmp/perf-PID.map), or from "
    "Intel's JIT API with the variables of `itt-collector env --jit`."
)


def _is_node(process: Process, files: set[str]) -> bool:
    return process.executable in ("node", "nodejs") or any(
        name.startswith("libnode.so") for name in files
    )


def _may_be_interpreter(location: Location) -> bool:
    """V8's interpreter is native code. In a stripped node, any frame without a name may be it."""
    function = location.symbols[-1].function if location.symbols else None
    return location.module is not None and (not function or function.startswith("Builtins_"))


def _hints(process: Process, pid: str) -> Iterator[str]:
    # The first location stands for none.
    generated = [at for at in process.locations[1:] if at.language == "generated"]
    named = sum(bool(at.symbols) for at in generated)
    lacks_names = any(not at.symbols and at.module is None for at in generated)
    # At the limit on generated code, another caveat gives the cause.
    lacks_names &= "generated_code" not in process.overflows
    files = {posixpath.basename(module.path) for module in process.modules}
    if _is_node(process, files):
        if not named and (generated or any(map(_may_be_interpreter, process.locations))):
            yield _NODE_NAMES
        elif named and NODE_INTERPRETED_FRAMES not in process.runtime_flags:
            yield _NODE_INTERPRETED
    elif "libjvm.so" in files:
        if generated and JVM_FRAME_POINTERS not in process.runtime_flags:
            yield _JVM_FRAMES
        if lacks_names:
            yield _JVM_NAMES.format(pid=pid)
    elif lacks_names:
        yield _OTHER_NAMES


def runtime_hints(processes: Sequence[Process]) -> Iterator[str]:
    """Each hint that applies to any of these processes, once."""
    is_one_running = len(processes) == 1 and processes[0].running
    pid = str(processes[0].visible_pid or processes[0].pid) if is_one_running else "PID"
    return iter(dict.fromkeys(hint for process in processes for hint in _hints(process, pid)))
