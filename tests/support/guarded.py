"""For daemons that demand TLS and a token: makes both, and sends requests with them."""

import contextlib
import http.client
import ssl
import urllib.parse

from support.outside import output_of, require

TOKEN = "a-token-for-the-tests"


def write_secrets(folder):
    """Writes a certificate, its key and a token, and returns the flags of `serve` that use them."""
    request = ("req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc")
    name = ("-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1")
    output_of(
        require("openssl"), *request, *name, "-keyout", "tls.key", "-out", "tls.crt", cwd=folder
    )
    (folder / "token").write_text(f"{TOKEN}\n")
    files = {"tls-cert": "tls.crt", "tls-key": "tls.key", "token-file": "token"}
    return [f"--{flag}={folder / file}" for flag, file in files.items()]


def ask(url, route, headers=None, *, method="GET", body=None, certificate=None):
    """Sends a request, and returns the status and the body. With `certificate`, it uses TLS."""
    address = urllib.parse.urlsplit(url).netloc
    client = http.client.HTTPConnection(address, timeout=60)
    if certificate:
        context = ssl.create_default_context(cafile=certificate)
        client = http.client.HTTPSConnection(address, timeout=60, context=context)
    with contextlib.closing(client):
        client.request(method, route, body, headers or {})
        with client.getresponse() as reply:
            return reply.status, reply.read()
