"""`install-service`, on a folder that stands for a machine."""

import re
import shutil

import pytest

from support import REPOSITORY
from support.outside import output_of, require

AGENT = "/usr/local/lib/itt-collector/agent.so"
UNITS = "etc/systemd/system"


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root" / UNITS).mkdir(parents=True)
    (tmp_path / "root" / UNITS / "api.service").write_text("[Service]\nExecStart=/bin/true\n")
    return tmp_path / "root"


@pytest.fixture
def install(product, root):
    def run(*flags, **options):
        done = product("install-service", f"--root={root}", *flags, **options)
        assert done.returncode == 0, done.stderr
        return done

    return run


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


def drop_in(root, service="api"):
    return (root / UNITS / f"{service}.service.d/itt-collector.conf").read_text()


def test_a_dry_run_names_each_change_and_makes_none(install, root):
    for flags in (["--target=api"], ["--remove"]):
        before = files(root)
        planned = install(*flags, "--dry-run").stdout.splitlines()
        assert files(root) == before
        made = re.findall(r"(?m)^(?:write|link|remove) .*", install(*flags).stdout)
        assert [line[6:] for line in planned if line.startswith("would ")] == made
        assert len(made) == len(files(root) ^ before) > 10
    assert files(root) == {f"{UNITS}/api.service", "etc/itt-collector/config.toml"}


def test_all_of_deploy_is_shipped_and_readable_whatever_the_umask(install, root):
    install(umask=0o077)
    shipped = files(root / "usr/local/share/itt-collector")
    assert shipped == files(REPOSITORY / "deploy") - {"meson.build"}
    assert {path.stat().st_mode & 0o777 for path in (root / "usr").rglob("*")} == {0o644, 0o755}


def test_the_usual_drop_in_and_unit_are_the_shipped_ones(install, root, tmp_path):
    install("--target=api.service", variables={"ITT_COLLECTOR_NAMESPACE": ""})
    assert drop_in(root) == (REPOSITORY / "deploy/systemd/target.conf").read_text()
    unit = shutil.copy(REPOSITORY / "deploy/systemd/itt-collector.service", tmp_path)
    assert output_of(require("systemd-analyze"), "verify", "--recursive-errors=no", unit) == ""


def test_an_upgrade_keeps_the_settings_the_namespace_and_the_drop_ins(install, root, namespace):
    install("--target=api", "--no-malloc")
    assert "LD_PRELOAD" not in drop_in(root)
    assert "After=itt-collector.service" in drop_in(root)
    (root / "etc/itt-collector/config.toml").write_text("listen = 1")
    again = install(variables={"ITT_COLLECTOR_NAMESPACE": ""})
    assert "write" not in again.stdout
    assert f"NAMESPACE={namespace}\n" in (root / UNITS / "itt-collector.service").read_text()


def test_a_services_own_allocator_stays_preloaded(install, root):
    (root / UNITS / "cache@.service").write_bytes(
        b'[Service]\r\nEnvironment=A=1 \\\r\n  "LD_PRELOAD=/a.so /b.so"\r\n'
        b"#Environment=LD_PRELOAD=x"
    )
    for _ in range(2):
        install("--target=cache@1")
        assert f"Environment=LD_PRELOAD={AGENT}:/a.so:/b.so\n" in drop_in(root, "cache@1")


@pytest.mark.parametrize(
    ("line", "warning"),
    [
        ("Environment=LD_PRELOAD=/a.so", "outranks ours"),
        ("EnvironmentFile=-/etc/variables", "outranks ours"),
        ("RootDirectory=/srv", "inside its root"),
    ],
)
def test_what_would_keep_the_agent_out_is_named(install, root, line, warning):
    (root / "etc/variables").write_text("LD_PRELOAD=/a.so\n")
    (root / UNITS / "api.service.d").mkdir()
    (root / UNITS / "api.service.d/override.conf").write_text(f"[Service]\n{line}\n")
    assert warning in install("--target=api").stderr


def test_the_agent_stays_while_any_service_names_it(install, root):
    install("--target=api", "--target=web")
    install("--remove", "--target=web")
    assert AGENT in drop_in(root)
    assert (root / UNITS / "itt-collector.service").exists()
    assert not (root / UNITS / "web.service.d").exists()
    (root / "srv").mkdir()
    (root / "srv/variables").write_text(f"INTEL_LIBITTNOTIFY64={AGENT}\n")
    (root / UNITS / "own.service").write_text("[Service]\nEnvironmentFile=/srv/variables\n")
    assert "own.service" in install("--remove").stderr
    assert (root / AGENT[1:]).exists()
    (root / "srv/variables").write_text("")
    install("--remove")
    assert not (root / AGENT[1:]).exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--target=../api"], "not the name of a service"),
        (["--target=api.socket"], "not the name of a service"),
        (["--target=itt-collector"], "does not collect itself"),
        (["--no-malloc"], "need a --target"),
        (["--remove", "--target=api"], "no drop-in of ours"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(product, root, flags, message):
    done = product("install-service", f"--root={root}", *flags)
    assert done.returncode
    assert message in done.stderr
    assert files(root) == {f"{UNITS}/api.service"}
