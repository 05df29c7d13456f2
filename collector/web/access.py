"""Who may read: the Host check, the token and TLS."""

import base64
import contextlib
import hmac
import ipaddress
import re
import socket
import ssl
from collections.abc import Iterable
from typing import NamedTuple, NoReturn

from collector.base.errors import UserError, reason


class Access(NamedTuple):
    tls: ssl.SSLContext | None = None
    token: str | None = None
    hosts: tuple[str, ...] = ()  # beside those that are always answered


def tls_context(certificate: str, key: str | None) -> ssl.SSLContext:
    def refuse_to_prompt() -> NoReturn:
        raise UserError(f"the key in {key or certificate} has a passphrase; remove it", 2)

    # OpenSSL would not say which of the two it cannot read.
    for name in filter(None, (certificate, key)):
        try:
            open(name, "rb").close()
        except OSError as error:
            raise UserError(f"cannot read {name}: {reason(error)}", 2) from error
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, refuse_to_prompt)
    except ssl.SSLError as error:
        why = error.reason and error.reason.lower().replace("_", " ")
        files = f"{certificate} and {key}" if key else f"{certificate} (there is no --tls-key)"
        raise UserError(
            f"found no PEM certificate with its private key in {files}" + f": {why}" * bool(why), 2
        ) from error
    return context


def answered_hosts(named: Iterable[str]) -> frozenset[str]:
    return frozenset(name.lower() for name in ("localhost", socket.gethostname(), *named))


def is_answered(host_header: str, hosts: frozenset[str]) -> bool:
    """DNS rebinding needs a name that its author controls, so any plain address is harmless."""
    if not (found := re.fullmatch(r"(?:\[(.+)\]|([^:]*?)\.?)(?::[0-9]*)?", host_header.lower())):
        return False
    name = found[1] or found[2]
    with contextlib.suppress(ValueError):
        return bool(ipaddress.ip_address(name))
    return not host_header or name in hosts or name.endswith(".localhost")


def carries_token(authorization: str, token: str) -> bool:
    """As a bearer token or, since a browser can send no other, as the password of any user."""
    scheme, _, credentials = authorization.strip().partition(" ")
    offered = credentials.strip().encode(errors="replace")
    if scheme.lower() == "basic":
        try:
            offered = base64.b64decode(offered).partition(b":")[2]
        except ValueError:
            return False
    return scheme.lower() in ("basic", "bearer") and hmac.compare_digest(offered, token.encode())
