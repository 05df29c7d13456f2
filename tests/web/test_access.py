"""The guards on HTTP: host names, the token, TLS, addresses beyond loopback, and the limits."""

import base64
import contextlib
import json
import select
import socket

import pytest

from collector.web.connections import MOST_CONNECTIONS
from collector.web.rates import BURST
from support.guarded import TOKEN, ask, write_secrets
from support.outside import require_namespaces

BEARER = {"Authorization": f"Bearer {TOKEN}"}


def connect(daemon):
    return socket.create_connection(("127.0.0.1", int(daemon.url.rpartition(":")[2])), timeout=60)


def test_only_names_that_cannot_be_rebound_are_answered(start_daemon):
    daemon = start_daemon("--allow-host=Proxy.Example.")
    ours = [
        "localhost:1",
        "LOCALHOST.",
        "a.localhost",
        "127.0.0.1",
        "[::1]:80",
        "proxy.example:443",
    ]
    others = ["other.example", "127.0.0.1.other.example", "localhost.other.example", "a@localhost"]
    statuses = {host: ask(daemon.url, "/metrics", {"Host": host})[0] for host in ours + others}
    assert statuses == dict.fromkeys(ours, 200) | dict.fromkeys(others, 403)
    assert daemon.stop() == ""


def test_a_token_guards_every_route_and_shows_addresses(
    start_daemon, start_target, mallocs, product, tmp_path
):
    daemon = start_daemon(*write_secrets(tmp_path))
    start_target(mallocs, "leak_once", malloc=True).finish()

    def get(route, headers=None):
        return ask(daemon.url, route, headers, certificate=tmp_path / "tls.crt")

    routes = ("/", "/metrics", "/api/v1/report", "/api/v1/capture", "/debug/pprof/heap")
    wrong = ("", "Bearer", f"Bearer {TOKEN}x", f"Other {TOKEN}", "Basic \xe9", "Bearer \xff")
    assert {get(route, {"Authorization": w})[0] for route in routes for w in wrong} == {401}
    browser = {"Authorization": "Basic " + base64.b64encode(f"any:{TOKEN}".encode()).decode()}
    assert {get(route, headers)[0] for route in routes for headers in (BEARER, browser)} == {200}
    assert b"Authorization: Bearer TOKEN" in get("/")[1]
    assert get("/healthz") == (200, b"ok\n")
    assert json.loads(get("/api/v1/report", BEARER)[1])["processes"][0]["modules"][0]["start"]

    variables = {}
    for message, more in (
        ("is not trusted", {"SSL_CERT_FILE": str(tmp_path / "tls.crt")}),
        ("wants its token", {"ITT_COLLECTOR_TOKEN_FILE": str(tmp_path / "token")}),
    ):
        assert message in product("report", variables=variables).stderr
        variables |= more
    assert "mallocs" in product("report", daemon.url, variables=variables).stdout
    mistaken = f"{daemon.url.replace('://', '://any:mistaken@')}/?token=mistaken"
    refusal = product("report", mistaken, variables=variables).stderr
    assert "has another token than the one that was sent" in refusal
    assert daemon.url.replace("://", "://any:TOKEN@") in refusal
    assert "mistaken" not in refusal
    assert "http and https" in product("report", daemon.url.replace("https", "http")).stderr
    assert daemon.stop() == ""


def test_beyond_loopback_it_wants_tls_and_a_token(start_daemon, product, tmp_path):
    # Each command runs in a network namespace of its own, so that nobody can reach it.
    alone, wide = require_namespaces("--net"), "--listen=0.0.0.0:0"
    *tls, token = write_secrets(tmp_path)
    assert start_daemon(wide, *tls, token, inside=alone).stop() == ""
    assert start_daemon(wide, "--insecure", inside=alone).stop() == ""
    (tmp_path / "wide.toml").write_text('listen = "0.0.0.0:0"')
    product.command, *inside = (*alone, product.command)
    for flags, lacking in (
        ([wide], "set --tls-cert and --token-file, or --insecure"),
        (["--listen=[::]:0"], "or --insecure"),
        (["--listen=0:0"], "or --insecure"),
        ([wide, token], "set --tls-cert,"),
        ([wide, *tls], "set --token-file,"),
        (["--config=wide.toml"], "set --tls-cert and --token-file,"),
    ):
        done = product(*inside, "serve", *flags, timeout=60)
        assert (done.returncode, lacking in done.stderr) == (2, True)
    refused = product(*inside, "run", wide, "echo", "ran")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "set --insecure" in refused.stderr
    assert product(*inside, "run", wide, "--insecure", "echo", "ran").stdout == "ran\n"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--tls-key=tls.key"], "needs --tls-cert"),
        (["--tls-cert=tls.crt"], "there is no --tls-key"),
        (["--tls-cert=tls.crt", "--tls-key=absent"], "cannot read absent"),
        (["--token-file=/dev/null"], "is empty"),
        (["--token-file=tls.key"], "one word"),
    ],
)
def test_a_bad_secret_is_named(product, tmp_path, flags, message):
    write_secrets(tmp_path)
    done = product("serve", "--listen=0", *flags, timeout=60)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr


def test_size_and_rate_are_limited_and_nothing_can_be_changed(daemon):
    assert {ask(daemon.url, "/", method=m)[0] for m in ("POST", "PUT", "DELETE")} == {405}
    assert ask(daemon.url, "/", body=b"x")[0] == 413
    assert ask(daemon.url, "/" + "x" * 9000)[0] == 400
    assert ask(daemon.url, "/", {f"X-{number}": "x" for number in range(100)})[0] == 400
    with connect(daemon) as client, client.makefile("rb") as replies:
        request = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"
        client.sendall((request + b"\r\n") * 5 * BURST + request + b"Connection: close\r\n\r\n")
        flood = replies.read()
    assert flood.count(b" 200 OK") >= BURST
    assert b" 429 " in flood
    assert ask(daemon.url, "/metrics")[0] == 200


def test_clients_that_never_finish_are_dropped_and_keep_nobody_out(daemon):
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(connect(daemon)) for _ in range(MOST_CONNECTIONS + 10)]
        clients[-1].sendall(b"GET /metrics HTTP/1.1\r\nHost: loc")
        assert ask(daemon.url, "/metrics")[0] == 200
        assert clients[0].recv(1) == b""
        assert not select.select(clients[-2:], [], [], 0)[0]
        assert clients[-1].recv(1) == b""
    assert daemon.stop() == ""
