"""What `attach` reports, for each kind of program that it works on."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from collector.commands.attach.attachment import Attachment
from collector.tracee.maps import PAGE_BYTES, read_mappings
from support.builder import PLUGIN
from support.outside import eventually, require, require_library, require_namespaces
from support.product import COMMAND, children, leaked_under, one, segments, sites_in
from support.users import FIRST, as_user

BLOCKS, BLOCK_BYTES = 100, 1000  # as in running.c


@pytest.fixture
def plugin(build):
    return build("attach/plugin.c", *PLUGIN)


def succeeds(product, *arguments):
    done = product(*map(str, arguments))
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def is_recorded(daemon, pid):
    return [each for each in daemon.processes() if each["pid"] == pid and each["running"]]


@pytest.mark.parametrize(
    ("flags", "allocator"),
    [
        pytest.param(["-Wl,-z,lazy"], None, id="lazy binding"),
        pytest.param(["-Wl,-z,now,-z,relro", "-fno-plt", "-s"], None, id="stripped, full RELRO"),
        pytest.param(["-no-pie", "-fno-pie"], None, id="not PIE"),
        pytest.param([], "libjemalloc.so.2", id="jemalloc"),
        pytest.param([], "libtcmalloc_minimal.so.4", id="tcmalloc"),
    ],
)
def test_later_blocks_are_counted_in_the_program_a_new_library_and_a_new_child(
    build, plugin, start, attach, daemon, flags, allocator
):
    variables = {"LD_PRELOAD": require_library(allocator)} if allocator else {}
    target = start(build("attach/running.c", "-lm", *flags), "leaks", plugin, variables=variables)
    pid = target.process.pid

    def protections():
        """By page, since a mapping stays split where its protection was changed for a moment."""
        return {
            page: mapping.permissions
            for mapping in read_mappings(pid)
            if mapping.file_name in ("running", "libc.so.6")
            for page in range(mapping.start, mapping.end, PAGE_BYTES)
        }

    before = protections()
    attach(pid, 0)
    assert protections() == before != {}
    target.proceed()
    assert target.reached() == "leaked"
    (parent,), (child,) = (is_recorded(daemon, each) for each in (pid, *children(pid)))
    assert (parent["complete"], bool(parent["attached_at"])) == (True, True)
    own = [site for site in parent["sites"] if site["frames"][0]["module"].endswith("running")]
    assert sum(site["live_bytes"] for site in own) == BLOCKS * BLOCK_BYTES
    assert leaked_under(parent, "leak_in_plugin") == BLOCK_BYTES
    assert one(parent["sites"], allocations=BLOCKS, live_blocks=0)  # strdup, in the C library
    assert not any(parent["anomalies"].values())
    assert one(child["heaps"], domain="malloc")["live_bytes"] == BLOCK_BYTES
    assert child["attached_at"]


def test_attaching_twice_detaching_and_attaching_again(running, plugin, start, product, daemon):
    target = start(running, "leaks", plugin)
    pid = target.process.pid
    assert "itt-collector attach" in product("doctor", str(pid)).stdout
    assert "attached to running" in succeeds(product, "attach", pid, "--sample-bytes=0")
    assert "already attached" in succeeds(product, "attach", pid)
    assert "other settings" in product("attach", str(pid), "--sample-bytes=1M").stderr
    assert len(segments()) == 1
    target.proceed()
    target.reached()
    assert "Older blocks" in succeeds(product, "report")
    assert " attached " in succeeds(product, "status")

    assert "and 1 child" in succeeds(product, "detach", pid)
    assert "already detached" in succeeds(product, "detach", pid)
    target.proceed()
    target.reached()
    (detached,) = is_recorded(daemon, pid)
    heap = one(detached["heaps"], domain="malloc")
    assert (detached["collection"], heap["live_bytes"]) == ("detached", 0)
    assert heap["unverified_bytes"] > BLOCKS * BLOCK_BYTES
    assert sum(site["allocations"] for site in sites_in(detached, "leak_later")) == BLOCKS

    succeeds(product, "attach", pid, "--sample-bytes=0")
    target.proceed()
    target.reached()
    eventually(lambda: len(is_recorded(daemon, pid)) == 1)
    (again,) = is_recorded(daemon, pid)
    assert one(again["heaps"], domain="malloc")["live_bytes"] == 2 * BLOCK_BYTES
    assert again["attached_at"] > detached["attached_at"]


def test_a_scan_counts_all_lost_blocks_and_has_stacks_for_the_newer_ones(
    running, start, attach, product, daemon
):
    target = start(running, "leaks_before_and_after")
    attach(target.process.pid, 0)
    target.proceed()
    target.reached()
    done = product("scan", str(target.process.pid), "--format=json")
    assert done.returncode == 1, done.stderr
    (process,) = json.loads(done.stdout)["processes"]
    # A stale pointer on the stack can hide the last block.
    assert 2 * BLOCKS - 2 <= process["scan"]["lost_blocks"] <= 2 * BLOCKS
    assert BLOCKS - 1 <= sum(site["lost_blocks"] or 0 for site in process["sites"]) <= BLOCKS
    assert sites_in(process, "leak_later")[0]["lost_blocks"] >= BLOCKS - 1


@pytest.mark.parametrize("sample_bytes", [0, 1])
def test_a_block_that_is_freed_through_an_older_pointer_is_not_lost(
    running, start, attach, product, daemon, sample_bytes
):
    target = start(running, "frees_through_a_copy")
    attach(target.process.pid, sample_bytes)
    target.proceed()
    assert target.reached() == "freed"
    (process,) = daemon.processes()
    assert process["incomplete_reasons"] == ["shim_bypassed"]
    succeeds(product, "scan", target.process.pid)


def test_a_table_that_the_program_has_frozen_is_left_alone_and_marks_the_figures(
    running, start, attach, daemon
):
    target = start(running, "freezes_a_table")
    attach(target.process.pid, 0)
    target.proceed()
    assert target.reached() == "freed"
    assert daemon.processes()[0]["incomplete_reasons"] == ["shim_bypassed"]


def test_frees_are_seen_of_a_thread_that_was_in_the_allocator_at_an_earlier_detach(
    build, start, attach, daemon
):
    allocator = build("attach/slow_delete.c", *PLUGIN, "-DALLOCATOR", name="allocator.so")
    target = start(build("attach/slow_delete.c", allocator))
    attach(target.process.pid, 1 << 30)
    target.proceed()
    assert target.reached() == "stalled"
    Attachment(target.process.pid).detach()
    attach(target.process.pid, 0)
    target.proceed()
    assert target.reached() == "deleted"
    sites = sites_in(daemon.processes()[-1], "hand_over")
    assert [sum(site[name] for site in sites) for name in ("allocations", "frees")] == [3, 3]


def watch_briefly(product, pid):
    """The process in the capture of `attach --for`, which must have named the leak."""
    flags = ("--for=0.3s", "--sample-bytes=0", "-o", "watched")
    assert "leak_later" in succeeds(product, "attach", pid, *flags)
    assert "already detached" in succeeds(product, "detach", pid)
    (process,) = json.loads(succeeds(product, "report", "watched", "--format=json"))["processes"]
    assert (process["complete"], bool(process["attached_at"])) == (True, True)
    assert leaked_under(process, "leak_later") >= BLOCK_BYTES
    return process


def test_watching_another_users_process_for_a_while_leaves_nothing_behind(
    running, start, product, public, namespace
):
    program = shutil.copy(running, public)
    pid = start(*as_user(FIRST), program, "keeps_leaking").process.pid
    assert watch_briefly(product, pid)["user_id"] == FIRST
    assert not list(Path("/dev/shm").glob(f"{namespace}*"))
    assert "/dev/shm" not in Path(f"/proc/{pid}/maps").read_text()


def test_a_container_needs_no_copy_of_the_agent(running, start, product):
    agent_folder = Path(product.variables()["INTEL_LIBITTNOTIFY64"]).parent
    hide = 'mount -t tmpfs none /dev/shm && mount -t tmpfs none "$1" && exec "$2" keeps_leaking'
    container = require_namespaces("--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
    outside = start(*container, "sh", "-c", hide, "sh", agent_folder, running)
    (pid,) = children(outside.process.pid)
    assert "add --for" in product("attach", str(pid)).stderr
    assert watch_briefly(product, pid)["pid"] == 1
    assert not list(Path(f"/proc/{pid}/root/dev/shm").iterdir())


def test_a_killed_watch_still_detaches(running, start, spawn, namespace):
    pid = start(running, "keeps_leaking").process.pid
    command = spawn(COMMAND, "attach", str(pid), "--for=1h", stdout=subprocess.DEVNULL)

    def has_segment():
        return "/dev/shm" in Path(f"/proc/{pid}/maps").read_text()

    eventually(has_segment)
    command.kill()
    eventually(lambda: not has_segment() and not list(Path("/dev/shm").glob(f"{namespace}*")))


def test_a_traced_process_and_another_users_are_refused(running, start, product, public):
    tracer = start(require("strace"), "-o/dev/null", "--", running, "waits_for_a_line")
    (traced,) = children(tracer.process.pid)
    assert re.search("cannot attach.*strace", product("attach", str(traced)).stderr)
    tracer.finish()

    others = start(*as_user(FIRST), shutil.copy(running, public), "waits_for_a_line").process.pid
    without_right = (require("setpriv"), "--bounding-set=-sys_ptrace", COMMAND)
    done = subprocess.run([*without_right, "attach", str(others)], capture_output=True, text=True)
    assert done.returncode == 1
    assert re.search("cannot attach.*(sudo|CAP_SYS_PTRACE)", done.stderr)
