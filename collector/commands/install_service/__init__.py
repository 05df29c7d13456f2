"""`install-service`: installs, upgrades or removes the systemd service."""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from collector.base import install_paths
from collector.base.errors import USAGE_ERROR, UserError, say, suggestion
from collector.base.install_paths import under
from collector.commands.install_service import existing, sandbox, units
from collector.commands.install_service.changes import Changes
from collector.commands.install_service.hindrances import hindrances
from collector.environment import packaged_agent, packaged_jit_library
from collector.layout import USUAL_SAMPLE_BYTES
from collector.namespace import VARIABLE, Namespace
from collector.settings import configuration

_MOST_NAMED = 5


def _examples() -> dict[Path, Path]:
    """For each file of deploy/: where it is installed, and where it lies in the package."""
    files = sorted(path for path in install_paths.SHIPPED.rglob("*") if path.is_file())
    return {
        install_paths.EXAMPLES / path.relative_to(install_paths.SHIPPED): path for path in files
    }


def _like(target: str, services: Iterable[str]) -> str:
    """Suggests a service for a mistyped name. ".service" is cut off: it makes all names alike."""
    stems = (service.removesuffix(".service") for service in services)
    return suggestion(target.removesuffix(".service"), stems)


def _check_targets(changes: Changes, targets: list[str]) -> None:
    """Refuses an unknown service. For an image it only warns, since the service may come later."""
    known = existing.services(changes.root)
    for target in targets:
        if not {target, existing.template_of(target)} & known.keys():
            message = f"there is no {target}{_like(target, known)}"
            if changes.has_systemd:
                raise UserError(message)
            say(message)


def _check_installation() -> None:
    """Checks that the service can import the package, and warns if others can change it."""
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


def _services_with_drop_ins(root: Path) -> list[str]:
    found = under(root, install_paths.UNITS).glob(f"*.service.d/{install_paths.DROP_IN_NAME}")
    return sorted(path.parent.name.removesuffix(".d") for path in found)


def _new_drop_in(
    service: existing.Service, space: Namespace, options: argparse.Namespace
) -> tuple[bytes, list[str]]:
    """The drop-in for a --target, and what the user must be told about it."""
    allowances, refusals = sandbox.examine(service)
    # Without its library, a program with ITT annotations can crash. So nothing is written.
    if refusals:
        causes = "; also, ".join(refusal.cause for refusal in refusals)
        raise UserError(f"{service.name} cannot report, so nothing was changed: {causes}")
    malloc, sample_bytes = not options.no_malloc, options.sample_bytes
    if sample_bytes is None:
        sample_bytes = USUAL_SAMPLE_BYTES * malloc
    text = units.drop_in(service, space, malloc=malloc, sample_bytes=sample_bytes)
    notes = [f"the drop-in of {service.name} {each.purpose}" for each in allowances]
    notes += [f"{service.name} may not report: {why}" for why in hindrances(service, malloc=malloc)]
    return units.with_allowances(text, allowances), notes


def _upgraded_drop_in(service: existing.Service) -> tuple[bytes, list[str]]:
    """An installed drop-in, with the exceptions that today's agent and sandbox call for."""
    allowances, refusals = sandbox.examine(service)
    text = existing.text_of(under(service.root, install_paths.drop_in(service.name)))
    upgraded = units.with_allowances(text, allowances)
    notes = [f"{service.name} cannot report: {refusal.cause}" for refusal in refusals]
    if upgraded != os.fsencode(text):
        notes += [f"the drop-in of {service.name} {each.purpose}" for each in allowances]
    return upgraded, notes


def _plan_drop_ins(
    root: Path, space: Namespace, options: argparse.Namespace
) -> dict[str, tuple[bytes, list[str]]]:
    """Each service's drop-in and notes. It changes nothing, so that a refusal comes first."""
    upgraded = {
        name: _upgraded_drop_in(existing.Service(root, name))
        for name in _services_with_drop_ins(root)
        # A link is not ours. It may be one to /dev/null, which switches the drop-in off.
        if not under(root, install_paths.drop_in(name)).is_symlink()
    }
    return upgraded | {
        name: _new_drop_in(existing.Service(root, name), space, options) for name in options.target
    }


def _readers(root: Path) -> list[str]:
    """The users whom the unit makes readers: those of earlier runs, and whoever ran sudo."""
    readers = units.installed_readers(root)
    if (user := units.sudo_user()) and user not in readers:
        print(f"The service lets {user}, who ran sudo, read every user's processes.")
        readers.append(user)
    return readers


def _install(changes: Changes, options: argparse.Namespace) -> None:
    root = changes.root
    space = Namespace(os.environ.get(VARIABLE) or units.installed_namespace(root))
    _check_targets(changes, options.target)
    drop_ins = _plan_drop_ins(root, space, options)
    unit = units.daemon_unit(space, _readers(root))
    _check_installation()
    if under(root, install_paths.UNIT).is_symlink():
        raise UserError(f"{install_paths.UNIT} is masked, or a link; remove it first")
    if not under(root, configuration.SERVICE_FILE).exists():
        changes.write(
            configuration.SERVICE_FILE, (install_paths.SHIPPED / "config.toml").read_bytes()
        )
    elif changes.has_systemd:
        # Bad settings must be found now, before a working daemon is stopped.
        configuration.from_file(configuration.SERVICE_FILE)
    # The agent goes first, so that no drop-in ever names a file that is missing.
    changes.write(install_paths.AGENT, packaged_agent().read_bytes())
    changes.write(install_paths.JIT_LIBRARY, packaged_jit_library().read_bytes())
    for place, source in _examples().items():
        changes.write(place, source.read_bytes())
    changes.write(install_paths.UNIT, unit, show=True)
    changes.link(install_paths.ENABLING_LINK, install_paths.UNIT)
    for service, (text, notes) in drop_ins.items():
        changes.write(install_paths.drop_in(service), text, show=True)
        for note in notes:
            say(note)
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
    """Removes the agent, unless something still names it.

    If a program with ITT annotations cannot load the library that its variable names, Intel's code
    frees handles that the program still uses, and the program can crash.
    """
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
    services = _services_with_drop_ins(changes.root)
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
    # Before the agent goes: until it reloads, systemd starts targets with the old variables.
    changes.systemctl("daemon-reload")
    for path in _examples():
        changes.remove(path, up_to=install_paths.EXAMPLES)
    changes.remove(install_paths.JIT_LIBRARY, up_to=install_paths.JIT_LIBRARY.parent)
    _remove_agent(changes, list(map(install_paths.drop_in, services)))
    for path in (configuration.SERVICE_FILE, install_paths.STATE):
        if os.path.exists(under(changes.root, path)):
            print(f"keep {under(changes.root, path)}")


def main(options: argparse.Namespace) -> int:
    if (options.no_malloc or options.sample_bytes is not None) and not options.target:
        raise UserError("--no-malloc and --sample-bytes need a --target", USAGE_ERROR)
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
