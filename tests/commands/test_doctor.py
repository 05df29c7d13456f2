"""`doctor`, on real processes that are each hidden from the daemon in another way."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.outside import eventually, missing, require, require_library, require_namespaces
from support.product import COMMAND, segments

NOBODY = 65534
AS_NOBODY = ("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups")
ITT = "INTEL_LIBITTNOTIFY64"


@pytest.fixture
def agent(product):
    return product.variables()[ITT]


@pytest.fixture
def waiting(start_target, mallocs):
    """Starts a program that allocates and waits, and gives its PID."""

    def start(*wrapper, program=mallocs, malloc=True, **variables):
        target = start_target(
            *wrapper, program, "leak_and_wait", malloc=malloc, variables=variables
        )
        assert target.reached() == "leaked"
        return target.process.pid

    return start


@pytest.fixture
def problems(product):
    """Runs `doctor`, and gives each problem that it reports, with the fix, on one line."""

    def ask(*pid, **options):
        done = product("doctor", *map(str, pid), **options)
        found = re.findall(r"^PROBLEM +(.*)\n +(fix: .*)", done.stdout, re.MULTILINE)
        assert (done.returncode, done.stderr) == (bool(found), "")
        return "\n".join(map(" ".join, found))

    return ask


@pytest.fixture
def open_folder():
    """A folder that another user can enter."""
    require("setpriv")
    if os.geteuid():
        missing("root, to be another user")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


def only(found, pattern):
    assert re.fullmatch(f".*{pattern}.*", found), found


def test_a_process_that_is_seen_has_no_problem_until_it_is_paused(
    daemon, waiting, product, problems
):
    pid = waiting()
    assert "the daemon sees it as mallocs" in product("doctor", str(pid)).stdout
    assert problems(pid) + problems() == ""
    product("pause", str(pid))
    only(problems(pid), f"paused fix: itt-collector resume {pid}")


def test_variables_that_are_unset_stale_or_not_enough(daemon, waiting, problems, agent, product):
    only(problems(waiting(malloc=False, **{ITT: None})), f"{ITT} is not set.*env --malloc")
    stale = waiting(malloc=False, **{ITT: "/old/collector/agent.so"})
    only(problems(stale), "stale: /old/collector/agent.so does not exist")
    only(problems(waiting(malloc=False, **{ITT: f"{agent}\r"})), "carriage return")
    other = require_library("libm.so.6")
    only(problems(waiting(malloc=False, **{ITT: other})), "not itt-collector's agent")
    only(problems(waiting(malloc=False)), "no ITT annotations.*--malloc")
    assert f"itt-collector doctor {stale}\n" in product("doctor").stdout
    only(problems(variables={ITT: "/old/agent.so"}), "stale")


def test_a_server_that_writes_its_title_over_its_environment(
    daemon, start_target, build, problems, product
):
    def titled(*arguments, malloc=False, **variables):
        program = build("commands/titled.c")
        target = start_target(program, *arguments, malloc=malloc, variables=variables)
        target.reached()
        return target.process.pid

    only(problems(titled()), "no ITT annotations.*--malloc")
    only(problems(titled(**{ITT: None})), "no ITT annotations.*--malloc")
    only(problems(titled(LD_PRELOAD="/old/agent.so")), "stale: /old/agent.so does not exist")
    assert problems(titled(malloc=True)) + problems(titled("cleared", malloc=True)) == ""
    told = product("doctor", str(titled("cleared"))).stdout
    assert "written its title over its environment" in told
    assert "is not set" not in told


def test_an_agent_on_a_noexec_mount(daemon, waiting, problems, agent):
    setup = f'mount --bind -o noexec {agent} {agent} && LD_PRELOAD={agent} exec "$@"'
    inside = (*require_namespaces("--mount"), "sh", "-c", setup, "sh")
    only(problems(waiting(*inside, malloc=False)), "mounted noexec.*install-service --target")


def test_a_static_program_and_replaced_allocators(daemon, waiting, problems, build, agent):
    only(
        problems(waiting(program=build("commands/gated.c", "-static"))),
        "statically linked.*-static",
    )
    jemalloc = require_library("libjemalloc.so.2")
    behind = waiting(LD_PRELOAD=f"{jemalloc}:{agent}")
    only(problems(behind), f"jemalloc.so.2 comes before.*LD_PRELOAD={agent}:{jemalloc}")
    assert problems(waiting(LD_PRELOAD=f"{agent}:{jemalloc}")) == ""
    linked_in = build("commands/gated.c", "-DOWN_MALLOC")
    only(problems(waiting(program=linked_in)), "its own malloc linked in")


def test_no_daemon_another_namespace_and_a_stopped_daemon(
    start_daemon, waiting, problems, namespace
):
    pid = waiting()
    only(problems(pid), f"no daemon serves.*={namespace} itt-collector serve")
    daemon, elsewhere = start_daemon(), {"ITT_COLLECTOR_NAMESPACE": f"{namespace}.b"}
    only(problems(pid, variables=elsewhere), f"fix: export ITT_COLLECTOR_NAMESPACE={namespace}$")
    only(problems(variables=elsewhere), "no daemon.*one that is served: ")
    only(problems(waiting(**elsewhere)), rf"reports to the namespace {namespace}\.b")
    only(problems(waiting(ITT_COLLECTOR_NAMESPACE="a/b\x1b")), r"'a/b\\x1b', so the agent stays")
    daemon.process.send_signal(signal.SIGSTOP)
    eventually(lambda: "State:\tT" in Path(f"/proc/{daemon.process.pid}/status").read_text())
    only(problems(pid), f"stopped.*kill -CONT {daemon.process.pid}")


def test_a_segment_that_was_removed_or_has_no_room(start_daemon, waiting, problems):
    pid = waiting()
    segments()[0].unlink()
    start_daemon()
    only(problems(pid), "was removed.*RemoveIPC")
    only(problems(waiting(require("prlimit"), "--fsize=10000")), "limit on file sizes")


def test_a_private_and_a_full_shm(daemon, waiting, problems):
    setup = 'mount -t tmpfs -o size=8m none /dev/shm && fallocate -l 5m /dev/shm/x && exec "$@"'
    pid = waiting(*require_namespaces("--mount"), "sh", "-c", setup, "sh")
    only(problems(pid), "private /dev/shm.*--ipc=host")
    inside = (require("nsenter"), f"--target={pid}", "--user", "--mount", "--preserve-credentials")
    done = subprocess.run([*inside, COMMAND, "doctor", str(pid)], capture_output=True, text=True)
    assert re.search(r"PROBLEM  /dev/shm is full: [23]\.\d MiB of 8.0 MiB is free", done.stdout)


def test_setuid_programs_and_permissions(
    open_folder, start_daemon, waiting, problems, mallocs, agent
):
    # It may read any file, such as its interpreter, and may not write another user's.
    reader = ("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search")
    start_daemon(inside=(*AS_NOBODY, *reader))
    only(problems(pid := waiting()), "daemon runs as nobody.*run the daemon as root")
    done = subprocess.run([*AS_NOBODY, *reader, COMMAND, "doctor", str(pid)], capture_output=True)
    assert b"sudo itt-collector doctor" in done.stdout

    program = shutil.copy(mallocs, open_folder)
    (open_folder / "closed").mkdir(0o700)
    hidden = shutil.copy(agent, open_folder / "closed")
    unreadable = waiting(*AS_NOBODY, "env", f"LD_PRELOAD={hidden}", program=program, malloc=False)
    assert f"nobody has no permission for {open_folder}/closed," in problems(unreadable)

    os.chown(program, NOBODY, NOBODY)
    os.chmod(program, 0o4755)
    only(problems(waiting(program=program)), "setuid")


def test_what_is_no_process_gets_one_line(product):
    for word, status, words in (("4999999", 1, "no process has"), ("nginx", 2, "pgrep")):
        done = product("doctor", word)
        assert (done.returncode, done.stderr.count("\n"), words in done.stderr) == (status, 1, True)
