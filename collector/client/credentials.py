"""Finds the token and the certificate that a command needs to reach a guarded daemon.

They come from variables or, for a daemon on this machine, from that daemon's own settings.
"""

import argparse
import contextlib
import os
import re
import ssl
import urllib.parse
from pathlib import Path
from typing import NamedTuple

from collector.base.errors import UserError
from collector.base.sockets import is_loopback_host
from collector.base.user_files import read_token
from collector.namespace import Namespace
from collector.settings import configuration

TOKEN_VARIABLE = "ITT_COLLECTOR_TOKEN_FILE"
_CERTIFICATE_VARIABLE = "ITT_COLLECTOR_TLS_CERT"


class Credentials(NamedTuple):
    token: str | None
    tls: ssl.SSLContext | None  # None trusts the system's authorities, or SSL_CERT_FILE


def _trusting_only(certificate: str) -> ssl.SSLContext:
    """A TLS context that accepts this one certificate, under any host name.

    The daemon's certificate names the machine, but local commands reach it by an address.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    # Only the first certificate of the chain: its issuers vouch for other machines too.
    lines = Path(certificate).read_text(encoding="ascii", errors="ignore")
    start, end = lines.index(ssl.PEM_HEADER), lines.index(ssl.PEM_FOOTER)
    context.load_verify_locations(cadata=lines[start:end] + ssl.PEM_FOOTER)
    return context


def _settings_of_local_daemon(port: int | None) -> argparse.Namespace:
    """The settings of the daemon that listens on this port, as far as we can read them.

    The service's settings are used only for the service's port. Any user may listen on another
    one, and must not be sent the service's token.
    """
    if name := configuration.named_file():
        return configuration.from_file(Path(name).absolute())
    with contextlib.suppress(UserError):
        settings = configuration.from_file(configuration.SERVICE_FILE)
        if settings.listen.port == port:
            return settings
    return configuration.from_file(None)


def without_password(url: str) -> str:
    """The URL as it can be shown: without a user name, a password or a query.

    A query is never sent, but a user may have tried the token there.
    """
    return re.sub(r"://(?:[^/]*@)?([^?]*).*", r"://\1", url, count=1)


def is_private(url: urllib.parse.SplitResult) -> bool:
    """Whether a token may be sent there, because it would travel over TLS or loopback."""
    return url.scheme == "https" or is_loopback_host(url.hostname or "")


def credentials_for(url: urllib.parse.SplitResult) -> Credentials:
    """A token is returned only for a private URL."""
    named = os.environ.get(TOKEN_VARIABLE, "").strip()
    token, tls = read_token(named) if named and is_private(url) else None, None
    if url.password and is_private(url):  # as in the URL that opens the dashboard
        token = urllib.parse.unquote(url.password)
    ours = str((Namespace.from_environment().daemon() or {}).get("url"))
    if not is_loopback_host(url.hostname or "") and ours != f"{url.scheme}://{url.netloc}":
        return Credentials(token, tls)
    settings = _settings_of_local_daemon(url.port)
    certificate = os.environ.get(_CERTIFICATE_VARIABLE, "").strip() or settings.tls_cert
    # A user who cannot read these files asks without them, and is told by the daemon's refusal.
    with contextlib.suppress(OSError, ValueError, UserError):
        if certificate and url.scheme == "https":
            tls = _trusting_only(certificate)
        is_genuine = tls if certificate else is_loopback_host(url.hostname or "")
        if not token and settings.token_file and is_genuine:
            token = read_token(settings.token_file)
    return Credentials(token, tls)
