"""Reads the small text files that users write."""

import re
from pathlib import Path

from collector.base.errors import USAGE_ERROR, UserError, reason

_MOST_CHARACTERS = 1 << 20
_LONGEST_TOKEN = 4096


def read_user_file(path: Path, purpose: str, errors: str = "strict") -> str:
    """The file's text, without a byte order mark, and with every kind of line end as a line feed.

    `purpose` says in error messages what the file holds, such as "the token".
    """

    def unreadable(why: str) -> UserError:
        return UserError(f"cannot read {purpose} from {path}: {why}", USAGE_ERROR)

    try:
        with path.open(encoding="utf-8-sig", errors=errors) as file:
            text = file.read(_MOST_CHARACTERS + 1)
    except OSError as error:
        raise unreadable(reason(error)) from error
    except UnicodeError:
        text = "\0"
    if len(text) > _MOST_CHARACTERS:
        raise unreadable(f"it is larger than {_MOST_CHARACTERS >> 20} MiB")
    if "\0" in text:
        raise unreadable("save it as UTF-8 text")
    return text


def read_token(name: str) -> str:
    """The token in a file. It is a secret, so no error message quotes the file's contents."""
    token = read_user_file(Path(name), "the token").strip()
    if not re.fullmatch(rf"[!-~]{{1,{_LONGEST_TOKEN}}}", token):
        fault = "must hold one word of ASCII, and nothing else" if token else "is empty"
        raise UserError(
            f"the token file {name} {fault}; make one with `openssl rand -hex 32`", USAGE_ERROR
        )
    return token
