"""A Unix socket that leaves no file behind, where the system allows."""

import socket
import sys
from pathlib import Path


def listen_locally(folder: Path) -> tuple[socket.socket, str]:
    """A listener named after `folder`, and its address. Any user can connect to an abstract one: check peers."""
    address = f"@profilelease-{folder.name}" if sys.platform == "linux" else str(folder / "socket")
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(_native(address))
    listener.listen()
    return listener, address


def connect_locally(address: str, timeout_s: float) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(timeout_s)
        connection.connect(_native(address))
    except OSError:
        connection.close()
        raise
    return connection


def _native(address: str) -> str:
    return "\0" + address[1:] if address.startswith("@") else address
