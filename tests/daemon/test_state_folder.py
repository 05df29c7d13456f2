"""Where `serve` keeps its state when it is not told."""

import json
import os
from pathlib import Path

import pytest

from collector.storage.state_folder import default_state_folder
from support.product import leaked_under, one


def test_a_crash_outlasts_a_daemon_that_was_given_no_flag(
    mallocs, start_daemon, start_target, product, namespace
):
    home = {"XDG_STATE_HOME": os.environ["XDG_STATE_HOME"]}
    daemon = start_daemon(variables=home)
    start_target(mallocs, "leak_and_die", malloc=True).process.wait()
    daemon.processes()
    daemon.stop()
    folder = Path(home["XDG_STATE_HOME"], "itt-collector", namespace)
    assert folder.stat().st_mode & 0o077 == 0
    assert len(list(folder.glob("exits/mallocs.*.capture"))) == 1
    without_daemon = product("report", "--last-exit=mallocs", "--format=json")
    assert leaked_under(one(json.loads(without_daemon.stdout)["processes"]), "leak") == 888
    daemon = start_daemon(variables=home)
    assert leaked_under(one(daemon.processes()), "leak") == 888
    daemon.stop()


@pytest.mark.parametrize(
    ("flags", "variables"),
    [
        (["--no-state"], {}),
        ([], {"ITT_COLLECTOR_NO_STATE": "yes"}),
        (["--no-state"], {"ITT_COLLECTOR_STATE_DIR": "named"}),
    ],
)
def test_no_state_writes_nothing(mallocs, start_daemon, start_target, tmp_path, flags, variables):
    variables = variables | {"XDG_STATE_HOME": str(tmp_path)}
    daemon = start_daemon(*flags, variables=variables, cwd=tmp_path)
    start_target(mallocs, "leak_once", malloc=True).finish()
    assert leaked_under(one(daemon.processes()), "leak") == 777
    daemon.stop()
    assert not list(tmp_path.iterdir())


def test_no_state_and_a_state_directory_contradict_each_other(product):
    done = product("serve", "--listen=0", "--no-state", "--state-dir=here", timeout=60)
    assert (done.returncode, "--no-state" in done.stderr) == (2, True)


def test_a_daemon_whose_default_folder_is_unusable_serves_and_says_so(start_daemon):
    daemon = start_daemon(variables={"XDG_STATE_HOME": "/dev/null"})
    assert "nothing is kept over a restart" in daemon.process.stderr.readline()
    assert daemon.processes() == []
    daemon.stop()


def test_the_default_folder_follows_the_xdg_rules(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", "relative")
    assert default_state_folder("shop") == tmp_path / ".local/state/itt-collector/shop"
    assert default_state_folder("..").resolve().parent.name == "itt-collector"
