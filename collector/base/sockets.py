"""Addresses, and the two sockets on which a daemon listens: one for HTTP, one for control."""

import contextlib
import ipaddress
import os
import re
import socket
from typing import NamedTuple

from collector.base.errors import USAGE_ERROR, UserError, reason

# How long the daemon and its clients allow for one reply. A report may first have to read the
# symbols of a large program.
REPLY_SECONDS = 600
_LOOPBACK_OF_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Takes HOST:PORT, [IPV6]:PORT, or a port alone, which means that port on loopback."""
        match = re.fullmatch(r"(?:(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]*)):)?([0-9]{1,5})", text)
        if not match or int(match[3]) > 65535:
            raise ValueError(f"{text!r} is not an address such as {DEFAULT_ADDRESS}")
        return cls(match[1] or match[2] or DEFAULT_ADDRESS.host, int(match[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        """The URL at which a client on this machine reaches a server with this address."""
        return f"http://{self._replace(host=_LOOPBACK_OF_WILDCARD.get(self.host, self.host))}"


DEFAULT_ADDRESS = Address("127.0.0.1", 10770)


def listen(address: Address, *, needed_beyond_loopback: str | None) -> socket.socket:
    """Opens the socket for HTTP.

    `needed_beyond_loopback` names the flags that the user must still give before other machines
    may be served. While there are any, such an address is refused before it is bound.
    """
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        resolved = socket.getaddrinfo(*address, family, socket.SOCK_STREAM)[0][4]
        if needed_beyond_loopback and not is_loopback_host(str(resolved[0])):
            raise UserError(
                f"{address} is beyond loopback, where anyone who reaches it could read every "
                f"figure and name: set {needed_beyond_loopback}",
                USAGE_ERROR,
            )
        with contextlib.ExitStack() as on_failure:
            listener = on_failure.enter_context(socket.socket(family))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(resolved)
            listener.listen()
            on_failure.pop_all()
    except (OSError, UnicodeError) as error:
        why = reason(error) if isinstance(error, OSError) else "the host name is malformed"
        raise UserError(f"cannot listen on {address}: {why}") from error
    return listener


def url_of(listener: socket.socket, *, has_tls: bool = False) -> str:
    url = Address(*listener.getsockname()[:2]).url
    return url.replace("http", "https", 1) if has_tls else url


def is_loopback_host(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def is_loopback(listener: socket.socket) -> bool:
    return is_loopback_host(listener.getsockname()[0])


def listen_for_control() -> socket.socket:
    """Opens the socket for `pause` and `resume`: an abstract Unix socket with a random name."""
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(f"\0itt-collector-{os.urandom(12).hex()}")
    listener.listen()
    return listener


def name_of(control: socket.socket) -> str:
    """The name of the control socket, without the null byte that marks it as abstract."""
    return str(control.getsockname()[1:].decode())
