"""`install-service`: installs, upgrades or removes the systemd service."""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from collector.base import install_paths
from collector.base.errors import UserError, say, suggestion
from collector.base.install_paths import under
from collector.commands.install_service import existing, units
from collector.commands.install_service.changes import Changes
from collector.environment import packaged_agent
from collector.layout import USUAL_SAMPLE_BYTES
from collector.namespace import VARIABLE, Namespace
from collector.settings import configuration

_MOST_NAMED = 5


def _examples() -> dict[Path, Path]:
    """Each one's place, with the file in the package."""
    files = sorted(path for path in install_paths.SHIPPED.rglob("*") if path.is_file())
    return {
        install_paths.EXAMPLES / path.relative_to(install_paths.SHIPPED): path for path in files
    }


def _like(target: str, services: Iterable[str]) -> str:
    """Without the ending, which makes any two names look alike."""
    stems = (service.removesuffix(".service") for service in services)
    return suggestion(target.removesuffix(".service"), stems)


def _check_targets(changes: Changes, targets: list[str]) -> None:
    """In an image, the service may be added later."""
    known = existing.services(changes.root)
    for target in targets:
        if not {target, existing.template_of(target)} & known.keys():
            message = f"there is no {target}{_like(target, known)}"
            if changes.has_systemd:
                raise UserError(message)
            say(message)


def _check_installation() -> None:
    if subprocess.run(
        [sys.executable, "-I", "-c", "import collector"], capture_output=True
    ).returncode:
        raise UserError(
            "the service cannot use a package in a user's folder or on PYTHONPATH; "
            "install it in a virtual environment"
        )
    for folder in units.installation():
        status = folder.stat()
        if status.st_uid or status.st_mode & 0o002:
            say(f"another user can change {folder}, and so gain the service's access to all files")


def _write_drop_ins(changes: Changes, space: Namespace, options: argparse.Namespace) -> None:
    root, malloc, sample_bytes = changes.root, not options.no_malloc, options.sample_bytes
    if sample_bytes is None:
        sample_bytes = USUAL_SAMPLE_BYTES * malloc
    for target in options.target:
        text = units.drop_in(root, target, space, malloc=malloc, sample_bytes=sample_bytes)
        changes.write(install_paths.drop_in(target), text, show=True)
        for obstacle in dict.fromkeys(units.obstacles(root, target, malloc=malloc)):
            say(obstacle)


def _install(changes: Changes, options: argparse.Namespace) -> None:
    root = changes.root
    space = Namespace(os.environ.get(VARIABLE) or units.installed_namespace(root))
    unit = units.daemon_unit(space)
    _check_targets(changes, options.target)
    _check_installation()
    if under(root, install_paths.UNIT).is_symlink():
        raise UserError(f"{install_paths.UNIT} is masked, or a link; remove it first")
    if not under(root, configuration.SERVICE_FILE).exists():
        changes.write(
            configuration.SERVICE_FILE, (install_paths.SHIPPED / "config.toml").read_bytes()
        )
    elif changes.has_systemd:
        configuration.from_file(configuration.SERVICE_FILE)  # before a working daemon is stopped
    # Before anything names it.
    changes.write(install_paths.AGENT, packaged_agent().read_bytes())
    for place, source in _examples().items():
        changes.write(place, source.read_bytes())
    changes.write(install_paths.UNIT, unit, show=True)
    changes.link(install_paths.ENABLING_LINK, install_paths.UNIT)
    _write_drop_ins(changes, space, options)
    changes.systemctl("daemon-reload")
    changes.systemctl("restart", install_paths.SERVICE)
    if changes.is_dry_run:
        return
    if not changes.has_systemd:
        print("Nothing was started: the service starts when systemd next boots.")
    elif options.target:
        print(f"To begin collecting: systemctl restart {' '.join(options.target)}")


def _remove_drop_ins(changes: Changes, services: list[str]) -> None:
    for path in map(install_paths.drop_in, services):
        changes.remove(path, up_to=path.parent)


def _remove_agent(changes: Changes, removed: list[Path]) -> None:
    """An ITT program that cannot load the library it was told of frees handles that it uses."""
    if not under(changes.root, install_paths.AGENT).exists():
        return
    gone = {under(changes.root, path) for path in removed}
    users = [
        str(path) for path in existing.files_naming_the_agent(changes.root) if path not in gone
    ]
    if changes.root == Path("/"):
        users += existing.processes_naming_the_agent()
    if not users:
        changes.remove(install_paths.AGENT, up_to=install_paths.AGENT.parent)
        return
    more = f" and {len(users) - _MOST_NAMED} more" * (len(users) > _MOST_NAMED)
    say(
        f"{install_paths.AGENT} stays, since it is still named by "
        f"{', '.join(users[:_MOST_NAMED])}{more}; restart or edit those, then run this again"
    )


def _remove(changes: Changes, targets: list[str]) -> None:
    found = under(changes.root, install_paths.UNITS).glob(
        f"*.service.d/{install_paths.DROP_IN_NAME}"
    )
    services = sorted(path.parent.name.removesuffix(".d") for path in found)
    for target in set(targets) - set(services):
        raise UserError(f"{target} has no drop-in of ours{_like(target, services)}")
    _remove_drop_ins(changes, targets or services)
    if targets:
        changes.systemctl("daemon-reload")
        return
    if under(changes.root, install_paths.UNIT).is_file():
        changes.systemctl("stop", install_paths.SERVICE)
    for path in (install_paths.ENABLING_LINK, install_paths.UNIT):
        changes.remove(path)
    # Until then systemd would start a target with the old variables.
    changes.systemctl("daemon-reload")
    for path in _examples():
        changes.remove(path, up_to=install_paths.EXAMPLES)
    _remove_agent(changes, list(map(install_paths.drop_in, services)))
    for path in (configuration.SERVICE_FILE, install_paths.STATE):
        if os.path.exists(under(changes.root, path)):
            print(f"keep {under(changes.root, path)}")


def main(options: argparse.Namespace) -> int:
    if (options.no_malloc or options.sample_bytes is not None) and not options.target:
        raise UserError("--no-malloc and --sample-bytes need a --target", 2)
    # Every user's processes must be able to load the agent.
    os.umask(0o022)
    changes = Changes(Path(options.root).resolve(), is_dry_run=options.dry_run)
    if changes.root == Path("/") and os.geteuid() and not options.dry_run:
        raise UserError("this needs root; --dry-run shows what it would do")
    if options.remove:
        _remove(changes, options.target)
    else:
        _install(changes, options)
    return 0
