"""On loopback without a token, each local user reads only their own processes."""

import concurrent.futures
import contextlib
import ctypes
import grp
import gzip
import http.client
import json
import os
import pwd
import socket
import urllib.parse

import pytest

from collector.base import peers
from collector.layout import MAX_HEAPS
from collector.storage import capture
from support.outside import missing, require
from support.users import FIRST, SECOND, as_user

NOBODY = pwd.getpwnam("nobody")


def socket_of(user, family=socket.AF_INET):
    """A socket belongs to the file-system user of the thread that creates it."""
    if os.geteuid():
        missing("root's right to be other users")

    def create():
        ctypes.CDLL(None).setfsuid(user)
        return socket.socket(family)

    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        return thread.submit(create).result()


def get_as(user, daemon, route):
    """Returns the status, the header that counts hidden processes, and the body."""
    url = urllib.parse.urlsplit(daemon.url)
    with contextlib.closing(http.client.HTTPConnection(url.netloc, timeout=60)) as client:
        client.sock = socket_of(user)
        client.sock.connect((url.hostname, url.port))
        client.request("GET", route)
        with client.getresponse() as reply:
            return reply.status, reply.getheader("X-Hidden-Processes"), reply.read()


def programs_seen_by(user, daemon):
    report = json.loads(get_as(user, daemon, "/api/v1/report")[2])
    return [process["program"] for process in report["processes"]], report["hidden_processes"]


@pytest.fixture(params=["sock_diag", "/proc/net"])
def peer_user(request, monkeypatch):
    """Each of the two ways to ask the kernel, with the other one switched off."""
    if request.param == "sock_diag":
        monkeypatch.setattr(peers, "_search_proc", lambda *_: None)
    else:
        monkeypatch.setattr(peers, "_NETLINK_SOCK_DIAG", 99)
    return peers.peer_user


def family_of(host):
    return socket.AF_INET6 if ":" in host else socket.AF_INET


@pytest.mark.parametrize(
    ("listening", "dialled"),
    [
        ("127.0.0.1", "127.0.0.1"),
        ("127.0.0.9", "127.0.0.9"),
        ("::1", "::1"),
        ("127.0.0.1", "::ffff:127.0.0.1"),
        ("::ffff:127.0.0.1", "127.0.0.1"),
    ],
)
def test_the_kernel_names_a_client_until_it_closes(peer_user, listening, dialled):
    with socket.socket(family_of(listening)) as server, socket_of(FIRST, family_of(dialled)) as own:
        server.bind((listening, 0))
        server.listen()
        own.connect((dialled, server.getsockname()[1]))
        with server.accept()[0] as accepted:
            assert peer_user(accepted) == FIRST
            own.shutdown(socket.SHUT_WR)
            assert peer_user(accepted) == FIRST
            own.close()
            assert peer_user(accepted) is None


def test_the_kernel_names_the_peer_of_a_unix_socket():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        assert peers.peer_user(ours) == os.geteuid()


def test_no_route_shows_another_users_process(start_as, daemon):
    start_as(FIRST, "own-api")
    start_as(SECOND, "private-job").finish()
    start_as(SECOND, "private-db")
    own, *others = daemon.processes()
    assert programs_seen_by(FIRST, daemon) == (["own-api"], 2)
    assert programs_seen_by(NOBODY.pw_uid, daemon) == ([], 3)

    decoders = {
        "/api/v1/capture": lambda body: repr(capture.decode(body, "")).encode(),
        "/debug/pprof/heap": gzip.decompress,
    }
    formats = [f"/api/v1/report?format={name}" for name in ("json", "text", "html", "folded")]
    for route in ("/", "/page/processes", "/api/v1/report?sites=none", *formats, *decoders):
        status, hidden, body = get_as(FIRST, daemon, route)
        body = decoders.get(route, bytes)(body)
        assert (status, hidden) == (200, "2"), route
        assert (b"own-api" in body, b"private-" in body) == (True, False), route
    assert b"2 processes of other users are hidden" in get_as(FIRST, daemon, "/")[2]

    for process in (own, *others):
        # The slots of sites are given out in order, after those of the heaps.
        for routes in (["process?"], [f"site?slot={MAX_HEAPS + n}&" for n in range(4)]):
            bodies = {get_as(FIRST, daemon, f"/page/{r}id={process['id']}")[2] for r in routes}
            assert (bodies == {b"null"}) == (process is not own)
        status = get_as(FIRST, daemon, f"/page/save?format=folded&id={process['id']}")[0]
        assert status == (200 if process is own else 404)
    assert get_as(FIRST, daemon, "/page/process?id=program:private-db")[2] == b"null"
    moment = json.loads(daemon.get(f"/page/process?id={others[1]['id']}"))["moment"]
    assert get_as(FIRST, daemon, f"/page/process?id={others[1]['id']}&moment={moment}")[0] == 410
    for query in (f"process={others[1]['id']}", "program=private-db", "last_exit=private-job"):
        assert json.loads(get_as(FIRST, daemon, f"/api/v1/report?{query}")[2])["processes"] == []
        assert get_as(FIRST, daemon, f"/debug/pprof/heap?{query}")[0] == 404
    assert b"private-" not in get_as(FIRST, daemon, "/debug/pprof/heap?program=absent")[2]

    status, _, advice = get_as(FIRST, daemon, "/metrics")
    assert (status, f"--reader {FIRST}" in advice.decode()) == (403, True)
    assert get_as(FIRST, daemon, "/healthz")[0] == 200


def test_a_user_gets_their_own_last_exit(start_as, start_daemon, tmp_path):
    for flag in ("--no-state", f"--state-dir={tmp_path}"):
        daemon = start_daemon(flag, f"--owner=shared={FIRST}", f"--owner=shared={SECOND}")
        for user, name in ((FIRST, "shared"), (SECOND, "shared"), (SECOND, "job")):
            start_as(user, name).finish()
            daemon.processes()
        for name, users in (("shared", [FIRST]), ("job", []), ("absent", [])):
            report = json.loads(get_as(FIRST, daemon, f"/api/v1/report?last_exit={name}")[2])
            assert [process["user_id"] for process in report["processes"]] == users
            assert report["hidden_processes"] == 2
        daemon.stop()


def test_readers_add_up_from_flags_variables_and_the_file(start_as, start_daemon, tmp_path):
    (tmp_path / "settings.toml").write_text(f'reader = ["@{grp.getgrgid(NOBODY.pw_gid).gr_name}"]')
    flags = (f"--config={tmp_path}/settings.toml", "--reader=daemon", "--reader=deleted?")
    daemon = start_daemon(*flags, variables={"ITT_COLLECTOR_READER": str(FIRST)})
    start_as(SECOND, "db")
    for user in (NOBODY.pw_uid, pwd.getpwnam("daemon").pw_uid, FIRST):
        assert programs_seen_by(user, daemon) == (["db"], 0)
        assert get_as(user, daemon, "/metrics")[0] == 200
    assert programs_seen_by(pwd.getpwnam("bin").pw_uid, daemon) == ([], 1)
    assert daemon.stop() == ""


def test_prometheus_may_scrape_and_a_group_counts_its_members(start_as, start_daemon, tmp_path):
    accounts = {"prometheus": 61010, "member": 61011}
    lines = (f"{name}:x:{id_}:{id_}::/:/bin/false\n" for name, id_ in accounts.items())
    (tmp_path / "passwd").write_text("".join(lines))
    (tmp_path / "group").write_text("staff:x:61020:member\n")
    mounts = f'for f in passwd group; do mount --bind {tmp_path}/$f /etc/$f; done; exec "$@"'
    inside = (require("unshare"), "--mount", "sh", "-ec", mounts, "sh")
    start_as(SECOND, "db")
    daemon = start_daemon("--reader=@staff", inside=inside)
    assert programs_seen_by(accounts["member"], daemon) == (["db"], 0)
    assert programs_seen_by(accounts["prometheus"], daemon) == ([], 1)
    assert b'program="db"' in get_as(accounts["prometheus"], daemon, "/metrics")[2]
    daemon.stop()


@pytest.mark.parametrize(
    ("reader", "message"),
    [
        ("nobdy", "there is no user 'nobdy'; did you mean nobody?"),
        ("@rooot", "there is no group 'rooot'; did you mean @root?"),
        ("@", "neither USER nor @GROUP"),
    ],
)
def test_an_unknown_reader_is_named(product, reader, message):
    done = product("serve", "--listen=0", f"--reader={reader}", timeout=60)
    assert (done.returncode, message in done.stderr) == (2, True)


def test_commands_say_how_many_processes_are_hidden(start_as, daemon, product):
    start_as(SECOND, "private-job").finish()
    start_as(SECOND, "private-db")
    # The capability only lets it read the installed package, wherever that is.
    rights = ("--inh-caps=+dac_override", "--ambient-caps=+dac_override")
    product.command, *prefix = (*as_user(FIRST), *rights, "env", product.command)
    for command, hidden in (
        (["status"], "2 processes of other users are hidden"),
        (["report"], "2 processes of other users are hidden"),
        (["report", "--format=folded"], "2 processes of other users are hidden"),
        (["report", "--format=capture", "-o", "own"], "2 processes of other users are hidden"),
        (["report", "--program=absent"], "2 processes of other users are hidden"),
        (["report", "--last-exit=private-job"], "2 processes of other users are hidden"),
        (["diff", "own"], "2 processes of other users are hidden"),
    ):
        done = product(*prefix, *command)
        assert hidden in done.stdout + done.stderr, command
        assert "private-db" not in done.stdout + done.stderr
