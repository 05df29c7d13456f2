"""Names a program as its owner would, from its executable and its command line.

The executable's own name is often a poor one: Debian's redis-server is a link to redis-check-rdb,
and every Python service runs python3.11. So a program is called by the name that it was started
under, and an interpreter by the script or module that it runs.
"""

import itertools
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple


class _Interpreter(NamedTuple):
    """What must be known of an interpreter's options to find its script among its arguments.

    Each field lists options, with blanks between them.
    """

    names: str  # a regular expression, to which a version may be added
    takes_value: str = ""  # the next argument belongs to the option
    runs_no_file: str = ""  # the code comes from the command line or from stdin
    names_program: str = ""  # the option's value is the script, module or archive
    # Whether one-letter options can be joined to each other and to a value, as in -uWerror.
    joins_letters: bool = True
    # One-letter options whose value, if there is one, can only be joined to them.
    takes_joined_value: str = ""
    subcommands: str = ""  # words that may come before the script


_INTERPRETERS = (
    _Interpreter("python|pypy|platform-python", "-W -X --check-hash-based-pycs", "-c", "-m"),
    _Interpreter("(?:a|ba|da|k|mk|z)?sh", "-o +o -O +O --rcfile --init-file", "-c -s"),
    _Interpreter("perl", "-I", "-e -E", takes_joined_value="-C -D -F -M -V -d -i -m -x"),
    _Interpreter("ruby", "-C -E -I -r --encoding", "-e", takes_joined_value="-F -K -T -W -i -x"),
    _Interpreter("php", "-c -d -t -z --php-ini --define", "-r -a -S -B -R --run", "-f --file"),
    _Interpreter("lua|luajit", "-l -j", "-e", takes_joined_value="-O"),
    _Interpreter("tclsh", "-encoding", joins_letters=False),
    _Interpreter(
        "node|nodejs|bun|deno",
        "-r --require --import --loader --experimental-loader -C --conditions --env-file "
        "--title --input-type --inspect-port --preload --config",
        "-e --eval -p --print -pe eval",
        joins_letters=False,
        subcommands="run",
    ),
    _Interpreter(
        "java",
        "-cp -classpath --class-path -p --module-path --upgrade-module-path --add-modules "
        "--add-opens --add-exports --add-reads --patch-module --limit-modules --source "
        "--enable-native-access",
        names_program="-jar -m --module",
        joins_letters=False,
    ),
    _Interpreter(
        "dotnet|mono", "--runtimeconfig --depsfile", joins_letters=False, subcommands="exec"
    ),
)
_VERSION = r"(?:-?[0-9][0-9.]*[a-z]{0,2})?(?:-dbg|\.exe)?"
# Paths that name a file by a descriptor or a process, and so say nothing of what it is.
_ANONYMOUS = re.compile(r"/proc/[^/]+/(?:exe|fd/[0-9]+)|/dev/(?:fd/[0-9]+|stdin)")
_WORKER_CODE = re.compile(r"from multiprocessing\.(?:spawn|forkserver|resource_tracker) import")
_LOADER = re.compile(r"ld(?:-linux[^/]*|64|-[0-9.]+)?\.so(?:\.[0-9]+)?")


def _base_name(path: str) -> str:
    """Python runs a folder through the __main__.py in it, so that is named after the folder."""
    name = posixpath.basename(posixpath.normpath(path.removesuffix("__main__.py")))
    return name if name.strip(".") else ""


def _options_in(argument: str, interpreter: _Interpreter) -> Iterator[tuple[str, str]]:
    """Each option that the argument may hold, with the text that follows it there."""
    if interpreter.joins_letters and not argument.startswith("--"):
        for at in range(1, len(argument)):
            yield argument[0] + argument[at], argument[at + 1 :]
    else:
        option, _, value = argument.partition("=")
        yield option, value


def _script_in_option(argument: str, interpreter: _Interpreter, rest: Iterator[str]) -> str | None:
    """Reads one option and its value. Returns None if a script may still follow."""
    for option, value in _options_in(argument, interpreter):
        if option in interpreter.runs_no_file.split():
            return ""
        if option in interpreter.names_program.split():
            return value or next(rest, "")
        if option in interpreter.takes_value.split() and not value:
            next(rest, "")
        if option in f"{interpreter.takes_value} {interpreter.takes_joined_value}".split():
            break
    return None


def _script(interpreter: _Interpreter, arguments: Iterator[str]) -> str:
    """The script or module that these arguments run, or "" if there is none."""
    for argument in arguments:
        if argument == "--":
            return next(arguments, "")
        if argument == "-" or argument in interpreter.runs_no_file.split():
            return ""
        # Java reads more options from @FILE.
        if argument.startswith("@") or argument in interpreter.subcommands.split():
            continue
        if not argument.startswith(("-", "+")):
            return argument
        if (script := _script_in_option(argument, interpreter, arguments)) is not None:
            return script
    return ""


def _started_as(first_argument: str, executable: str) -> str:
    """The name in argv[0], or "" if that is not a name."""
    # A login shell is started as "-bash".
    if first_argument.startswith("-") or _ANONYMOUS.fullmatch(first_argument):
        return ""
    if _base_name(first_argument) == executable:
        return executable
    # A server may have written a title there: "nginx: worker process", "/bin/redis-server *:6379".
    name = _base_name(re.split(r": |:$| (?=\S*:)", first_argument)[0])
    return "" if _LOADER.fullmatch(name) else name


def works_for_parent(arguments: Sequence[str]) -> bool:
    """Whether it is a worker of Python's multiprocessing, whose command line names no script."""
    pairs = itertools.pairwise(arguments)
    return any(flag == "-c" and _WORKER_CODE.search(code) for flag, code in pairs)


def program_name(executable: str, arguments: Sequence[str]) -> str:
    """`executable` is the base name of the file that runs, and `arguments` start with argv[0]."""
    name = _started_as(arguments[0], executable) if arguments else ""
    for interpreter in _INTERPRETERS:
        if re.fullmatch(f"(?:{interpreter.names}){_VERSION}", name):
            script = _script(interpreter, iter(arguments[1:]))
            name = "" if _ANONYMOUS.fullmatch(script) else _base_name(script)
            break
    return name or executable
