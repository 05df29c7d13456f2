"""Asks the kernel which user is at the other end of a connection on this machine.

A Unix socket tells that directly. For TCP, the client's own socket is looked up by its two
addresses, and the kernel reports the user who created it. Nothing that the client sends is used.
"""

import contextlib
import ipaddress
import socket
import struct
import sys
from pathlib import Path
from typing import NamedTuple

_UNIX_CREDENTIALS = struct.Struct("iII")  # pid, user and group

# The messages of sock_diag(7).
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _REQUEST_FLAG = 4, 20, 1
_HEADER = struct.Struct("=IHH8x")  # length, type and flags
# Family, protocol, states, two ports, two addresses, interface and cookie.
_QUERY = struct.Struct("=BB2xI2s2s16s16sIQ")
_ANSWER = struct.Struct("=xB62xII")  # state, user and inode
_ALL_STATES, _ANY_COOKIE, _LISTENING = 2**32 - 1, 2**64 - 1, 10
_LOOPBACK_INTERFACE = 1  # also finds a socket that is bound to no interface


class _Endpoint(NamedTuple):
    address: bytes  # 4 bytes for IPv4, also when an IPv6 socket shows it as ::ffff:a.b.c.d
    port: int

    @classmethod
    def of(cls, host: str | bytes, port: int) -> "_Endpoint":
        address = ipaddress.ip_address(host)
        return cls((getattr(address, "ipv4_mapped", None) or address).packed, port)


class _Socket(NamedTuple):
    user: int
    inode: int


def _ask_sock_diag(client: _Endpoint, server: _Endpoint) -> _Socket:
    """Raises OSError if the kernel cannot be asked this way, or does not find the socket."""
    query = _QUERY.pack(
        socket.AF_INET if len(client.address) == 4 else socket.AF_INET6,
        socket.IPPROTO_TCP,
        _ALL_STATES,
        client.port.to_bytes(2, "big"),
        server.port.to_bytes(2, "big"),
        client.address,
        server.address,
        _LOOPBACK_INTERFACE,
        _ANY_COOKIE,
    )
    header = _HEADER.pack(_HEADER.size + len(query), _SOCK_DIAG_BY_FAMILY, _REQUEST_FLAG)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        # Once connected to the kernel, the socket takes no message from any other sender.
        kernel.connect((0, 0))
        kernel.send(header + query)
        reply = kernel.recv(4096, socket.MSG_DONTWAIT)
    if _HEADER.unpack_from(reply)[1] == _SOCK_DIAG_BY_FAMILY:
        state, user, inode = _ANSWER.unpack_from(reply, _HEADER.size)
        # If the connection is gone, the kernel answers with whoever listens on the client's port.
        if state != _LISTENING:
            return _Socket(user, inode)
    raise FileNotFoundError


def _endpoint_in_proc(text: str) -> _Endpoint:
    """/proc/net/tcp prints an address as 32-bit words in the machine's byte order."""
    words, _, port = text.partition(":")
    parts = (int(words[at : at + 8], 16) for at in range(0, len(words), 8))
    return _Endpoint.of(b"".join(part.to_bytes(4, sys.byteorder) for part in parts), int(port, 16))


def _search_proc(client: _Endpoint, server: _Endpoint) -> _Socket | None:
    """Reads the list of all TCP sockets, which is slow on a busy machine."""
    port = f":{client.port:04X} "
    for name in ("tcp", "tcp6"):
        with contextlib.suppress(OSError), Path("/proc/net", name).open() as lines:
            for fields in (line.split() for line in lines if port in line):
                if tuple(map(_endpoint_in_proc, fields[1:3])) == (client, server):
                    return _Socket(user=int(fields[7]), inode=int(fields[9]))
    return None


def _tcp_peer_user(connection: socket.socket) -> int | None:
    client = _Endpoint.of(*connection.getpeername()[:2])
    server = _Endpoint.of(*connection.getsockname()[:2])
    found: _Socket | None
    try:
        found = _ask_sock_diag(client, server)
    except OSError:  # a sandbox may forbid netlink, and a kernel may be built without sock_diag
        found = _search_proc(client, server)
    # A socket that its process has closed has no inode, and can be listed as root's.
    return found.user if found and found.inode else None


def _stands_for_unmapped_users(user: int) -> bool:
    """In a user namespace, all users that it does not map are shown under one id."""
    with contextlib.suppress(OSError):
        if user == int(Path("/proc/sys/kernel/overflowuid").read_text()):
            return Path("/proc/self/uid_map").read_text().split() != ["0", "0", str(2**32 - 1)]
    return False


def peer_user(connection: socket.socket) -> int | None:
    """The id of the user who opened `connection`, or None if the kernel cannot tell."""
    try:
        if connection.family == socket.AF_UNIX:
            raw = connection.getsockopt(
                socket.SOL_SOCKET, socket.SO_PEERCRED, _UNIX_CREDENTIALS.size
            )
            user: int | None = _UNIX_CREDENTIALS.unpack(raw)[1]
        else:
            user = _tcp_peer_user(connection)
    except OSError:
        return None
    return None if user is None or _stands_for_unmapped_users(user) else user
