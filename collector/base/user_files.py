"""Reads the small text files that users write."""

import re
from pathlib import Path

from collector.base.errors import UserError, reason

_MOST_CHARACTERS = 1 << 20
_LONGEST_TOKEN = 4096


def read_user_file(path: Path, purpose: str, errors: str = "strict") -> str:
    """Every kind of line end comes back as a line feed."""
    try:
        with path.open(encoding="utf-8-sig", errors=errors) as file:
            text = file.read(_MOST_CHARACTERS + 1)
    except OSError as error:
        raise UserError(f"cannot read {purpose} from {path}: {reason(error)}", 2) from error
    except UnicodeError:
        text = "\0"
    if len(text) > _MOST_CHARACTERS:
        raise UserError(f"cannot read {purpose} from {path}: it is larger than 1 MiB", 2)
    if "\0" in text:
        raise UserError(f"cannot read {purpose} from {path}: save it as UTF-8 text", 2)
    return text


def read_token(name: str) -> str:
    """No message shows the file's contents."""
    token = read_user_file(Path(name), "the token").strip()
    if not re.fullmatch(rf"[!-~]{{1,{_LONGEST_TOKEN}}}", token):
        fault = "must hold one word of ASCII, and nothing else" if token else "is empty"
        raise UserError(f"the token file {name} {fault}; make one with `openssl rand -hex 32`", 2)
    return token
