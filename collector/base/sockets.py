"""The sockets on which a daemon serves: HTTP, and control."""

import ipaddress
import os
import re
import socket
from typing import NamedTuple

from collector.base.errors import UserError, reason

_LOOPBACK_OF_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        """HOST:PORT or [IPV6]:PORT. A port alone stays on loopback."""
        match = re.fullmatch(r"(?:(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]*)):)?([0-9]{1,5})", text)
        if not match or int(match[3]) > 65535:
            raise ValueError(f"{text!r} is not an address such as {DEFAULT_ADDRESS}")
        return cls(match[1] or match[2] or DEFAULT_ADDRESS.host, int(match[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        return f"http://{self._replace(host=_LOOPBACK_OF_WILDCARD.get(self.host, self.host))}"


DEFAULT_ADDRESS = Address("127.0.0.1", 10770)


def listen(address: Address) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in address.host else socket.AF_INET)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen()
    except (OSError, TypeError) as error:
        listener.close()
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
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(f"\0itt-collector-{os.urandom(12).hex()}")
    listener.listen()
    return listener


def name_of(control: socket.socket) -> str:
    return str(control.getsockname()[1:].decode())
