"""Asks a daemon for its figures, over HTTP."""

import http.client
import re
import urllib.error
import urllib.parse
import urllib.request

from collector import capture, namespace
from collector.errors import UserError, reason
from collector.listener import DEFAULT_ADDRESS
from collector.model import Report

# The daemon may first have to read the symbols of a large program.
_PATIENCE_SECONDS = 600
_OUR_ROUTES = re.compile(r"(/api/v1/(report|capture)|/metrics|/healthz)?/*$")


def download(url: str, query: str) -> Report:
    try:
        parts = urllib.parse.urlsplit(url)
        route = _OUR_ROUTES.sub("", parts.path, count=1) + "/api/v1/capture"
        local = parts.hostname in ("localhost", "::1") or (parts.hostname or "").startswith("127.")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({} if local else None))
        with opener.open(
            parts._replace(path=route, query=query).geturl(), timeout=_PATIENCE_SECONDS
        ) as reply:
            data = reply.read(capture.LARGEST)
    except urllib.error.HTTPError as error:
        if error.code == http.HTTPStatus.INTERNAL_SERVER_ERROR:
            raise UserError(f"the daemon at {url} failed to answer; see its log") from error
        raise UserError(f"{url} is not an itt-collector daemon: HTTP {error.code}") from error
    except OSError as error:
        cause = getattr(error, "reason", error)
        why = reason(cause) if isinstance(cause, OSError) else cause
        raise UserError(f"no daemon answers at {url}: {why}; try `itt-collector serve`") from error
    except (ValueError, http.client.HTTPException) as error:
        raise UserError(f"cannot fetch a report from {url}: {error}") from error
    return capture.decode(data, f"the reply from {url}")


def local_url() -> str:
    space = namespace.Namespace.from_environment()
    daemon = space.daemon()
    if daemon is None and space.name != namespace.DEFAULT:
        raise UserError(f"no daemon serves the namespace {space.name}; try `itt-collector serve`")
    url = str((daemon or {}).get("url"))
    return url if url.startswith("http://") else DEFAULT_ADDRESS.url
