"""A lease's idle connections to its server. A new one costs two round trips before its request can leave."""

import contextlib
import os
import socket
import time
from collections import deque
from collections.abc import Iterator
from http.client import HTTPConnection

from profilelease.protocol.resumption import MAX_IDLE_S

MAX_KEPT = 4


class KeptConnections:
    """It takes no lock, which a fork could copy while it is held."""

    def __init__(self) -> None:
        self._idle: deque[tuple[HTTPConnection, int, float]] = deque()  # with its process, and since when
        self._closed = False

    def take(self) -> HTTPConnection | None:
        """It may have been lost unnoticed, so only for a request that can be sent again."""
        for connection, pid, since_s in self._each():
            if pid == os.getpid() and time.monotonic() - since_s < MAX_IDLE_S and _is_quiet(connection.sock):
                return connection
            connection.close()  # in a forked child, this leaves its parent's open
        return None

    def keep(self, connection: HTTPConnection) -> None:
        if len(self._idle) >= MAX_KEPT:
            connection.close()
        else:
            self._idle.append((connection, os.getpid(), time.monotonic()))
        if self._closed:
            self.drop()

    def drop(self) -> None:
        for connection, _, _ in self._each():
            connection.close()

    def close(self) -> None:
        self._closed = True
        self.drop()

    def _each(self) -> Iterator[tuple[HTTPConnection, int, float]]:
        with contextlib.suppress(IndexError):
            while True:
                yield self._idle.pop()


def _is_quiet(sock: socket.socket) -> bool:
    """An idle connection has nothing to say, unless its other end has closed it."""
    try:
        sock.setblocking(False)
        socket.socket.recv(sock, 1, socket.MSG_PEEK)  # beneath TLS
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
