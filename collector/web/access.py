"""The settings that guard HTTP, and the checks for TLS, the Host header and the token."""

import base64
import contextlib
import hmac
import ipaddress
import re
import socket
import ssl
from collections.abc import Iterable
from typing import NamedTuple, NoReturn

from collector.base.errors import USAGE_ERROR, UserError, reason
from collector.settings.readers import Reader


class Access(NamedTuple):
    tls: ssl.SSLContext | None = None
    token: str | None = None
    hosts: tuple[str, ...] = ()  # names to answer to, besides localhost and the machine's name
    readers: tuple[Reader, ...] = ()


def tls_context(certificate: str, key: str | None) -> ssl.SSLContext:
    def refuse_to_prompt() -> NoReturn:
        raise UserError(f"the key in {key or certificate} has a passphrase; remove it", USAGE_ERROR)

    # Open each file first, because OpenSSL's error does not name the one that it cannot read.
    for name in filter(None, (certificate, key)):
        try:
            open(name, "rb").close()
        except OSError as error:
            raise UserError(f"cannot read {name}: {reason(error)}", USAGE_ERROR) from error
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, refuse_to_prompt)
    except ssl.SSLError as error:
        why = error.reason and error.reason.lower().replace("_", " ")
        files = f"{certificate} and {key}" if key else f"{certificate} (there is no --tls-key)"
        raise UserError(
            f"found no PEM certificate with its private key in {files}" + f": {why}" * bool(why),
            USAGE_ERROR,
        ) from error
    return context


def answered_hosts(named: Iterable[str]) -> frozenset[str]:
    return frozenset(name.lower() for name in ("localhost", socket.gethostname(), *named))


def is_answered(host_header: str, hosts: frozenset[str]) -> bool:
    """Whether a request with this Host header may be answered.

    A web page can point its own host name at loopback, and then read the daemon through the
    user's browser (DNS rebinding). So only known names are answered. A plain address is always
    safe, since it cannot be pointed elsewhere.
    """
    if not (found := re.fullmatch(r"(?:\[(.+)\]|([^:]*?)\.?)(?::[0-9]*)?", host_header.lower())):
        return False
    name = found[1] or found[2]
    with contextlib.suppress(ValueError):
        return bool(ipaddress.ip_address(name))
    return not host_header or name in hosts or name.endswith(".localhost")


def carries_token(authorization: str, token: str) -> bool:
    """Whether an Authorization header holds the token.

    It may be a bearer token. It may also be the password of Basic authentication, with any user
    name, because that is the only kind for which a browser prompts.
    """
    scheme, _, credentials = authorization.strip().partition(" ")
    offered = credentials.strip().encode(errors="replace")
    if scheme.lower() == "basic":
        try:
            offered = base64.b64decode(offered).partition(b":")[2]
        except ValueError:
            return False
    return scheme.lower() in ("basic", "bearer") and hmac.compare_digest(offered, token.encode())
