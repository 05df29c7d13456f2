"""Gathers `serve`'s settings. A flag outranks a variable, and a variable the TOML file."""

import argparse
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from collector.base.errors import USAGE_ERROR, UserError, nearest, suggestion
from collector.base.user_files import read_user_file
from collector.settings.catalogue import SETTINGS, VARIABLE_PREFIX, Setting

FILE_VARIABLE = f"{VARIABLE_PREFIX}CONFIG"
SERVICE_FILE = Path("/etc/itt-collector/config.toml")
_BY_KEY = {setting.key: setting for setting in SETTINGS}


def _parsed(setting: Setting, texts: list[str], origin: str) -> Any:
    """A setting's value. `origin` tells the user where a bad one was found."""
    try:
        if any("\0" in text for text in texts):
            raise argparse.ArgumentTypeError("it holds a null character")
        found = [setting.parse(text) for text in texts]
    except argparse.ArgumentTypeError as error:
        raise UserError(f"{origin}: {error}", USAGE_ERROR) from error
    return found if setting.is_repeatable else found[0]


def _texts(setting: Setting, value: object, origin: str) -> list[str]:
    """Turns a TOML value into the texts that would be typed after its flag, one for each use."""
    items: list[object] = [value]
    if setting.is_repeatable and isinstance(value, list):
        items = value
    elif setting.key == "owner" and isinstance(value, dict):
        items = [f"{program}={user}" for program, user in value.items()]
    for item in items:
        if not isinstance(item, str | int | float) or (isinstance(item, bool) and setting.metavar):
            wanted = f"{setting.metavar}, in quotes" if setting.metavar else "true or false"
            raise UserError(f"{origin}: expected {wanted}, not {item!r}", USAGE_ERROR)
    return [str(item).strip() for item in items]


def _document(path: Path) -> dict[str, Any]:
    text = read_user_file(path, "the settings")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1 if number else -1].strip()
        example = 'write each setting as in: max-memory = "1G"'
        raise UserError(
            f"{path} is not TOML: {error}: {line[:80]}; {example}", USAGE_ERROR
        ) from error


def _from_file(path: Path) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for spelling, value in _document(path).items():
        key = spelling.lower().replace("_", "-")
        if not (setting := _BY_KEY.get(key)):
            hint = suggestion(key, _BY_KEY) or f"; the keys are {', '.join(_BY_KEY)}"
            if isinstance(value, dict) and not nearest(key, ["owner"]):
                hint = f"; remove the line [{spelling}], since the file has no sections"
            raise UserError(f"{path}: unknown key {spelling!r}{hint}", USAGE_ERROR)
        if setting.attribute in found:
            raise UserError(f"{path}: {key} is set twice", USAGE_ERROR)
        origin = f"{path}: {spelling}"
        texts = _texts(setting, value, origin)
        if setting.is_path:
            texts = [text and str(path.parent / os.path.expanduser(text)) for text in texts]
        found[setting.attribute] = _parsed(setting, texts, origin)
    return found


def _from_environment() -> dict[str, Any]:
    found = {}
    for setting in SETTINGS:
        if text := os.environ.get(setting.variable, "").strip():
            texts = re.split(r"\s*,[\s,]*", text) if setting.is_repeatable else [text]
            found[setting.attribute] = _parsed(setting, [*filter(None, texts)], setting.variable)
    return found


def _default(setting: Setting) -> Any:
    if setting.default:
        return setting.parse(setting.default)
    return [] if setting.is_repeatable else None


def from_file(path: Path | None) -> argparse.Namespace:
    """The defaults and the settings in a file, without regard to flags or variables."""
    defaults = {setting.attribute: _default(setting) for setting in SETTINGS}
    return argparse.Namespace(**defaults | (_from_file(path) if path else {}))


def named_file() -> str | None:
    """The settings file that the environment names, if any."""
    return os.environ.get(FILE_VARIABLE, "").strip() or None


def gather(flags: argparse.Namespace) -> argparse.Namespace:
    """Combines the flags, the variables and the file. A flag that was not given is None."""
    given = {name: value for name, value in vars(flags).items() if value is not None}
    name = given.get("config") or named_file()
    sources = vars(from_file(Path(name).absolute() if name else None)), _from_environment(), given
    settings = {key: value for source in sources for key, value in source.items()}
    # Readers add up, so that those whom the service's unit names do not displace the file's.
    settings["reader"] = [reader for source in sources for reader in source.get("reader", ())]
    # --state-dir and --no-state answer one question, so the highest source with either decides.
    for source in sources:
        if source.get("no_state") and source.get("state_dir"):
            raise UserError("--no-state and --state-dir cannot both be set", USAGE_ERROR)
        if source.get("state_dir") or "no_state" in source:
            settings["no_state"] = bool(source.get("no_state"))
    return argparse.Namespace(**settings)


def misspelt_variables() -> Iterator[str]:
    """A warning for each variable whose name is close to a setting's.

    Other unknown names pass, because the agent's variables have the same prefix, and so do those
    that Kubernetes makes for a service named itt-collector.
    """
    known = [setting.attribute.upper() for setting in SETTINGS] + ["CONFIG", "NAMESPACE"]
    for variable in os.environ:
        name = variable.upper().removeprefix(VARIABLE_PREFIX)
        meant = nearest(name, known, likeness=0.65) if name != variable.upper() else None
        if meant and variable != VARIABLE_PREFIX + meant:
            yield f"{variable} is not a setting; did you mean {VARIABLE_PREFIX}{meant}?"
