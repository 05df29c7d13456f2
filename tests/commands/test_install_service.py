"""`install-service`, on a folder that stands for a machine."""

import re
import shutil

import pytest

from collector.commands.install_service.sandbox import AGENT_SYSTEM_CALLS
from support import REPOSITORY, repository_files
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
        ("Environment=", "outranks ours"),
        ("UnsetEnvironment=A LD_PRELOAD", "in UnsetEnvironment"),
        ("ExecStart=/usr/bin/env -i /bin/true", "in ExecStart"),
        ("ExecStart=-/usr/bin/docker run api", "starts a container"),
        ("ExecStart=/static", "statically linked"),
        ("LimitFSIZE=0", "LimitFSIZE=0 leaves no room"),
    ],
)
def test_what_would_keep_the_agent_out_is_named(install, root, build, line, warning):
    shutil.copy(build("commands/gated.c", "-static"), root / "static")
    (root / "etc/variables").write_text("LD_PRELOAD=/a.so\n")
    (root / UNITS / "api.service.d").mkdir()
    (root / UNITS / "api.service.d/override.conf").write_text(f"[Service]\n{line}\n")
    assert warning in install("--target=api").stderr


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("InaccessibleDirectories=-/usr/local", "InaccessiblePaths=/usr/local hides the agent"),
        ("InaccessiblePaths=/dev/shm", "hides the machine's /dev/shm"),
        ("TemporaryFileSystem=/dev/shm:size=1M", "remove it, or add BindPaths=-/dev/shm"),
        ("BindReadOnlyPaths=/opt/own:/usr/local", "mounts something else over the agent"),
        ("ReadOnlyPaths=/dev/shm", "does not let it write in /dev/shm"),
        ("RootImage=/api.raw", "its RootImage lacks the agent"),
        ("RestrictFileSystems=ext4", "allow tmpfs"),
        ("ExecPaths=\nNoExecPaths=/", "clears ExecPaths"),
    ],
)
def test_a_sandbox_that_no_drop_in_can_open_is_refused(product, root, lines, cause):
    (root / UNITS / "api.service.d").mkdir()
    (root / UNITS / "api.service.d/override.conf").write_text(f"[Service]\n{lines}\n")
    before = files(root)
    done = product("install-service", f"--root={root}", "--target=api")
    assert (done.returncode, cause in done.stderr, files(root)) == (1, True, before)


def test_an_upgrade_fits_the_drop_in_to_the_sandbox_under_any_of_its_names(install, root):
    (root / UNITS / "web-api.service").symlink_to(f"/{UNITS}/api.service")
    install("--target=web-api", "--sample-bytes=1M")
    plain = drop_in(root, "web-api")
    for name in ("api.service", "web-.service", "service"):
        (root / UNITS / f"{name}.d").mkdir()
        (hardening := root / UNITS / f"{name}.d/a.conf").write_text("[Service]\nNoExecPaths=/\n")
        assert "because of NoExecPaths=/" in install().stderr
        assert drop_in(root, "web-api").startswith(plain)
        assert drop_in(root, "web-api").endswith("ExecPaths=-/usr/local/lib/itt-collector\n")
        hardening.unlink()
        install()
        assert drop_in(root, "web-api") == plain


def test_the_list_of_system_calls_has_all_that_the_agent_makes():
    sources = (*repository_files("collector/agent/**/*.[ch]"), REPOSITORY / "collector/agent.so.c")
    made = {name for path in sources for name in re.findall(r"\bsys\((\w+)", path.read_text())}
    assert len(made) > 20
    assert made - AGENT_SYSTEM_CALLS == set()


def test_each_user_who_ran_sudo_stays_a_reader(install, root):
    settings = root / "etc/itt-collector/config.toml"
    install(variables={"SUDO_USER": "root"})
    settings.write_text('reader = ["@adm"]')
    for variables in (
        {"SUDO_USER": "nobody"},
        {"SUDO_USER": "DOMAIN\\name $x", "SUDO_UID": "61001"},
        {"SUDO_USER": "nobody"},
        {"SUDO_USER": ""},
    ):
        install(variables=variables)
    unit = (root / UNITS / "itt-collector.service").read_text()
    assert re.findall(r"--reader=(\S+)", unit) == ["nobody?", "61001?"]
    assert settings.read_text() == 'reader = ["@adm"]'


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
