"""Sockets that belong to another local user."""

import os
import socket

from tests.support.needs import need_root
from tests.support.systems.machines import NOBODY


def connect_as_stranger(family, address):
    """The kernel notes who made a socket, and for a Unix socket who connected it."""
    need_root()
    os.seteuid(NOBODY)
    try:
        sock = socket.socket(family)
        if family == socket.AF_UNIX:
            sock.connect(address)
    finally:
        os.seteuid(0)
    if family != socket.AF_UNIX:  # only now, or a server in this process would be the stranger too
        sock.connect(address)
    return sock
