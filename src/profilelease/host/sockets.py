"""Unix sockets, which leave no file behind where the system allows, and asking a socket if it is ready."""

import contextlib
import errno
import os
import select
import socket
from typing import TYPE_CHECKING

from profilelease.host import machine

if TYPE_CHECKING:  # a worker's start waits for this module
    from pathlib import Path

_MAX_PATH_BYTES = 103  # on macOS
_SOCKET = "socket"


def listen_locally(folder: "Path") -> tuple[socket.socket, str]:
    """A listener named after `folder`, and its address. Any user can connect to an abstract one: check peers."""
    address = _socket_file(folder) if machine.is_macos() else f"@profilelease-{folder.name}"
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(_native(address))
    listener.listen(socket.SOMAXCONN)
    return listener, address


def _socket_file(folder: "Path") -> str:
    """In `folder`, or, if that path is too long, in /tmp with a link in `folder`."""
    path = folder / _SOCKET
    if len(bytes(path)) <= _MAX_PATH_BYTES:
        return str(path)
    path.symlink_to(short := f"/tmp/profilelease-{os.urandom(8).hex()}")
    return short


def remove_socket_file(folder: "Path") -> None:
    """Call it before a folder of `listen_locally` is removed."""
    with contextlib.suppress(OSError):
        (folder / _SOCKET).readlink().unlink()


def connect_locally(address: str, timeout_s: float) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(timeout_s)
        connection.connect(_native(address))
    except OSError:
        connection.close()
        raise
    return connection


def is_abandoned(path: "Path") -> bool:
    """Is it proven that nothing listens at this socket file?"""
    if machine.is_macos():  # it refuses in the same way for a listener that is frozen and has a full queue
        return False
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(str(path)) == errno.ECONNREFUSED


def is_own_address(family: int, address: str) -> bool:
    """Is this IP address one of this host's? No packet is sent."""
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        try:
            probe.bind((address, 0))
            probe.connect(probe.getsockname())  # some hosts let a socket bind to any address
        except OSError as error:
            if error.errno in (errno.EADDRNOTAVAIL, errno.ENETUNREACH, errno.EINVAL):
                return False
            raise
    return True


def receive_with_fds(connection: socket.socket, size_bytes: int, max_fds: int) -> tuple[bytes, list[int]]:
    """The descriptors are the caller's to close, and no child inherits them."""
    data, fds, _, _ = socket.recv_fds(connection, size_bytes, max_fds)
    for fd in fds:
        os.set_inheritable(fd, False)
    return data, fds


def is_ready(fd: int, *, read: bool = False, write: bool = False, timeout_s: float = 0) -> bool:
    """Is it ready for either? An error or a hang-up counts, and stays for the next call to find."""
    poll = select.poll()
    poll.register(fd, select.POLLIN * read | select.POLLOUT * write)
    return bool(poll.poll(timeout_s * 1000))


def limit_unsent(sock: socket.socket, size_bytes: int) -> None:
    """Bound what the kernel holds and has yet to send, where the system allows."""
    with contextlib.suppress(OSError, AttributeError):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, size_bytes)


def _native(address: str) -> str:
    return "\0" + address[1:] if address.startswith("@") else address
