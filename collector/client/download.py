"""Asks a daemon for its figures, over HTTP."""

import http.client
import re
import ssl
import urllib.error
import urllib.parse
import urllib.request

from collector import namespace
from collector.base.errors import UserError, reason
from collector.base.sockets import DEFAULT_ADDRESS, REPLY_SECONDS, is_loopback_host
from collector.client.credentials import (
    TOKEN_VARIABLE,
    Credentials,
    credentials_for,
    is_private,
    without_password,
)
from collector.model import Report
from collector.storage import capture

# OpenSSL's codes for a certificate that is for another host name, and for another address.
_OTHER_NAME_CODES = (62, 64)
# A user may paste the URL of one of these routes in place of the daemon's own.
_OUR_ROUTES = re.compile(r"(/api/v1/(report|capture)|/metrics|/healthz)?/*$")
_REFUSALS: dict[int, str] = {
    http.HTTPStatus.FORBIDDEN: "does not answer to that host name; see `serve --allow-host`",
    http.HTTPStatus.TOO_MANY_REQUESTS: "gets too many requests from here; try again",
    http.HTTPStatus.INTERNAL_SERVER_ERROR: "failed to answer; see its log",
}


def _host_and_port(url: urllib.parse.SplitResult) -> str:
    return url.netloc.rpartition("@")[2]


def _token_advice(url: urllib.parse.SplitResult, *, was_sent: bool) -> str:
    """Why a daemon has answered with status 401, and where its token goes."""
    problem = "has another token than the one that was sent" if was_sent else "wants its token"
    if not is_private(url):
        return f"{problem}, which is sent over TLS or loopback only; use https, or an SSH tunnel"
    example = f"{url.scheme}://any:TOKEN@{_host_and_port(url)}"
    return f"{problem}; name the token's file in {TOKEN_VARIABLE}, or give the URL {example}"


def _fetch(url: urllib.parse.SplitResult, credentials: Credentials) -> bytes:
    token, tls = credentials
    # A daemon on this machine is never asked through a proxy.
    is_local = tls or is_loopback_host(url.hostname or "")
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({} if is_local else None),
        urllib.request.HTTPSHandler(context=tls),
    )
    request = urllib.request.Request(url._replace(netloc=_host_and_port(url)).geturl())
    if token:
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    with opener.open(request, timeout=REPLY_SECONDS) as reply:
        return bytes(reply.read(capture.LARGEST))


def download(given_url: str, query: str) -> Report:
    url = without_password(given_url)
    try:
        parts = urllib.parse.urlsplit(given_url)
        route = _OUR_ROUTES.sub("", parts.path, count=1) + "/api/v1/capture"
        credentials = credentials_for(parts)
        data = _fetch(parts._replace(path=route, query=query), credentials)
    except urllib.error.HTTPError as error:
        if error.code == http.HTTPStatus.UNAUTHORIZED:
            advice = _token_advice(parts, was_sent=bool(credentials.token))
            raise UserError(f"the daemon at {url} {advice}") from error
        if refusal := _REFUSALS.get(error.code):
            raise UserError(f"the daemon at {url} {refusal}") from error
        raise UserError(f"{url} is not an itt-collector daemon: HTTP {error.code}") from error
    except OSError as error:
        cause = getattr(error, "reason", error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            advice = "SSL_CERT_FILE names the authorities to trust"
            if cause.verify_code in _OTHER_NAME_CODES:
                advice = "give a URL with a name that the certificate has"
            problem = cause.verify_message.rstrip(".")
            raise UserError(
                f"the certificate of {url} is not trusted: {problem}; {advice}"
            ) from error
        if isinstance(cause, ssl.SSLError | ConnectionResetError):
            raise UserError(
                f"{url} closed the connection; have you mixed up http and https?"
            ) from error
        why = reason(cause) if isinstance(cause, OSError) else cause
        raise UserError(f"no daemon answers at {url}: {why}; try `itt-collector serve`") from error
    except (ValueError, http.client.HTTPException) as error:
        raise UserError(f"cannot fetch a report from {url}: {error}") from error
    return capture.decode(data, f"the reply from {url}")


def local_url() -> str:
    """The URL of the daemon that serves this shell's namespace."""
    space = namespace.Namespace.from_environment()
    daemon = space.daemon()
    if daemon is None and space.name != namespace.DEFAULT:
        raise UserError(f"no daemon serves the namespace {space.name}; try `itt-collector serve`")
    url = str((daemon or {}).get("url"))
    return url if url.startswith(("http://", "https://")) else DEFAULT_ADDRESS.url
