"""A program is named as its owner would name it."""

import json
import os
import subprocess
import sys

import pytest

from collector.analysis.program_name import program_name
from collector.daemon.program_names import ProgramNames
from support.outside import eventually, require
from support.product import one


@pytest.mark.parametrize(
    ("executable", "arguments", "name"),
    [
        ("redis-check-rdb", ["/usr/bin/redis-server", "redis.conf"], "redis-server"),
        ("redis-check-rdb", ["/usr/bin/redis-server 127.0.0.1:6379"], "redis-server"),
        ("nginx", ["nginx: master process /usr/sbin/nginx"], "nginx"),
        ("server", ["/opt/my app/my server"], "my server"),
        ("bash", ["-bash"], "bash"),
        ("dash", ["-sh"], "dash"),
        ("api", ["/proc/self/exe", "worker"], "api"),
        ("api", ["/lib64/ld-linux-x86-64.so.2", "./api"], "api"),
        ("api", [""], "api"),
        ("api", [], "api"),
        ("python3.11", ["python3", "/srv/shop/app.py", "-c", "x"], "app.py"),
        ("python3.11", ["/venv/bin/python", "/venv/bin/gunicorn", "app:app"], "gunicorn"),
        ("python3.11", ["python3", "-u", "-W", "error", "-Xdev", "app.py"], "app.py"),
        ("python3.11", ["python3", "-um", "http.server"], "http.server"),
        ("python3.11", ["python3", "-Imcelery"], "celery"),
        ("python3.13t", ["python3.13t", "/srv/shop/__main__.py"], "shop"),
        ("python3.11", ["python3", "-uc", "import app", "app.py"], "python3.11"),
        ("python3.11", ["python3", "-", "app.py"], "python3.11"),
        ("python3.11", ["python3"], "python3.11"),
        ("python3.11", ["billing", "app.py"], "billing"),
        ("bash", ["/bin/bash", "-euo", "pipefail", "./backup.sh"], "backup.sh"),
        ("dash", ["sh", "-ec", "ls"], "dash"),
        ("bash", ["bash", "/dev/fd/63"], "bash"),
        ("perl", ["perl", "-Mfeature=say", "-w", "report.pl"], "report.pl"),
        ("perl", ["perl", "-ne", "print"], "perl"),
        ("ruby3.1", ["ruby", "-I", "lib", "-rset", "bin/puma"], "puma"),
        ("node", ["node", "--max-old-space-size=99", "-r", "dotenv", "server.js"], "server.js"),
        ("node", ["node", "-e", "1"], "node"),
        ("java", ["java", "-Xmx1g", "-cp", "a:b", "shop.Main", "-jar", "x"], "shop.Main"),
        ("java", ["java", "-Dx=y", "-jar", "/opt/shop.jar"], "shop.jar"),
    ],
)
def test_names_from_command_lines(executable, arguments, name):
    assert program_name(executable, arguments) == name


def test_a_link_and_a_script_name_their_processes_and_the_executable_still_matches(
    mallocs, daemon, start_target, product, tmp_path
):
    (tmp_path / "shop-server").symlink_to(mallocs)
    (tmp_path / "billing.py").write_text("print(flush=True); input()")
    start_target(tmp_path / "shop-server", "leak_once", malloc=True).finish()
    script = start_target(sys.executable, "-I", tmp_path / "billing.py", malloc=True)
    script.process.stdout.readline()
    assert sorted(p["program"] for p in daemon.processes()) == ["billing.py", "shop-server"]
    assert daemon.metric("itt_processes", program="billing.py") == 1
    interpreter = os.path.basename(os.path.realpath(sys.executable))
    for flag, name in (
        (f"--program={interpreter}", "billing.py"),
        ("--last-exit=shop-server", "shop-server"),
        ("--last-exit=mallocs", "shop-server"),
    ):
        done = product("report", flag, "--format=json")
        assert one(json.loads(done.stdout)["processes"])["program"] == name


WITH_WORKERS = """
import multiprocessing, sys
if __name__ == "__main__":
    print(flush=True); input()
    pool = multiprocessing.get_context("spawn").Pool(1)
    pool.apply(int)
    print(flush=True); sys.stdin.read(); pool.terminate()
"""


def test_the_workers_of_multiprocessing_have_their_scripts_name(daemon, start_target, tmp_path):
    (tmp_path / "shop.py").write_text(WITH_WORKERS)
    target = start_target(
        sys.executable, "-I", tmp_path / "shop.py", malloc=True, sample_bytes="1M"
    )
    target.reached()
    assert one(daemon.processes(top=1))["program"] == "shop.py"
    target.proceed()
    target.reached()
    names = [process["program"] for process in daemon.processes(top=1)]
    assert (set(names), len(names) > 1) == ({"shop.py"}, True)
    target.finish()


def test_redis_is_called_redis_server(daemon, spawn, product, tmp_path):
    command = (require("redis-server"), "--port", "0", "--unixsocket", "socket", "--save", "")
    variables = product.variables("--malloc")
    spawn(*command, variables=variables, cwd=tmp_path, stdout=subprocess.DEVNULL)
    assert one(eventually(daemon.processes))["program"] == "redis-server"


def test_the_owner_of_an_executable_owns_every_name_that_it_is_started_under():
    names = ProgramNames([("python3.11", 61001)])
    assert names.names_for("app.py", "python3.11", 61002, bool) == (
        "app.py@61002",
        "python3.11@61002",
    )
    assert names.names_for("app.py", "python3.11", 61001, bool) == ("app.py", "python3.11")
