"""Two user ids that no account has, and a way to run a program as one of them."""

from support.outside import require

FIRST, SECOND = 61001, 61002


def as_user(user):
    return require("setpriv"), f"--reuid={user}", f"--regid={user}", "--clear-groups"
