"""Settings from flags, variables and the TOML file."""

import re

import pytest

from collector.settings.catalogue import SETTINGS
from support import REPOSITORY
from support.guarded import ask


def test_a_flag_outranks_a_variable_and_a_variable_the_file(start_daemon, tmp_path):
    (tmp_path / "settings.toml").write_text('max-memory = "300M"\nstate-dir = "state"\n')
    file = {"ITT_COLLECTOR_CONFIG": str(tmp_path / "settings.toml")}
    both = file | {"ITT_COLLECTOR_MAX_MEMORY": "400M"}
    for flags, variables, megabytes in (
        ([], file, 300),
        ([], both, 400),
        (["--max-memory=500M"], both, 500),
    ):
        daemon = start_daemon(*flags, variables=variables)
        assert daemon.metric("itt_collector_memory_limit_bytes") == megabytes << 20
        assert daemon.stop() == ""
    assert (tmp_path / "state/exits").is_dir()


def test_files_as_an_editor_saves_them_read_like_clean_ones(start_daemon, tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbf\r\n 0123456789abcdef \r\n\r\n")
    (tmp_path / "settings.toml").write_bytes(
        b'\xef\xbb\xbf\r\n# mine\r\nToken_File = "token"\r\nALLOW-HOST = "a.example"\r\n'
        b'[owner]\r\napi = "root"'
    )
    daemon = start_daemon(f"--config={tmp_path}/settings.toml")
    headers = {"Host": "a.example", "Authorization": "bearer 0123456789abcdef"}
    assert (ask(daemon.url, "/metrics", headers)[0], ask(daemon.url, "/metrics")[0]) == (200, 401)
    daemon.stop()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b'lisen = "1"', "unknown key 'lisen'; did you mean listen?"),
        (b"[serve]\nlisten = 1", "remove the line [serve]"),
        (b'insecure = "ture"', "insecure: 'ture' is neither true nor false; did you mean true?"),
        (b'owner = "api=rooot"', "no user 'rooot'; did you mean root?"),
        (b'max-memory = "1M"', "max-memory: '1M' is below the least, 128M"),
        (b"state-dir = true", "state-dir: expected DIR, in quotes"),
        (b"\nmax-memory = 1G", "line 2"),
        (b"exits-age = 1\nexits_age = 2", "exits-age is set twice"),
        ("listen = 1".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_mistake_in_the_file_is_named(product, tmp_path, text, message):
    (tmp_path / "settings.toml").write_bytes(text)
    done = product("serve", "--listen=0", "--config=settings.toml", timeout=60)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "settings.toml" in done.stderr
    assert message in done.stderr


def test_a_mistake_in_a_variable_or_a_flag_is_named(product, start_daemon):
    done = product("serve", "--listen=0", variables={"ITT_COLLECTOR_EXITS_AGE": "soon"}, timeout=60)
    assert "ITT_COLLECTOR_EXITS_AGE: 'soon' is not a time" in done.stderr
    assert "did you mean --listen?" in product("serve", "--lisen=0").stderr
    names = ("STATEDIR", "PORT", "SERVICE_HOST", "SAMPLE_BYTES", "MAX_WAIT_MS", "PROGRAM")
    daemon = start_daemon(variables={f"ITT_COLLECTOR_{name}": "1" for name in names})
    daemon.process.terminate()
    (warning,) = daemon.process.stderr.readlines()
    assert "STATEDIR is not a setting; did you mean ITT_COLLECTOR_STATE_DIR?" in warning


def test_the_shipped_file_and_the_manual_name_real_settings(product):
    keys = re.findall(r"(?m)^# ([a-z-]+) = ", (REPOSITORY / "deploy/config.toml").read_text())
    assert {"listen"} < set(keys) <= {setting.key for setting in SETTINGS}
    section = (REPOSITORY / "docs/service.md").read_text().partition("\n## install-service\n")[2]
    flags = set(re.findall(r"--[a-z-]+", product("install-service", "--help").stdout))
    assert {flag for flag in flags if flag not in section} == {"--help"}
