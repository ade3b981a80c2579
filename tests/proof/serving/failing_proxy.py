"""A reverse proxy that answers some requests itself, as a rate limiter or an overloaded gateway does."""

import contextlib
import itertools
import random
import re
import socket
from collections import Counter

from tests.support.network.forwarders import Forwarder

STATUSES = (429, 500, 502, 503, 504, 520, 524)
BODIES = (
    b"<html>Try later</html>",
    b'{"error": "Overloaded", "message": "Try later", "status": "down"}',
    b"",
)


class FailingProxy(Forwarder):
    """It fails `share` of the requests, and the first of each kind. Half of its 5xx come after the server has acted."""

    def __init__(self, port, share):
        super().__init__(port)
        self.url = f"http://127.0.0.1:{self.port}"
        self.seen, self.failed = Counter(), Counter()  # by the last segment of the path
        self._share, self._random = share, random.Random(0)
        self._answers = zip(itertools.cycle(STATUSES), itertools.cycle(BODIES))

    def _serve(self, client):
        super()._serve(_Client(client, self._fail))

    def _fail(self, client, target):
        """Has it answered that request itself?"""
        kind = target.partition("?")[0].rpartition("/")[2]
        with self._lock:
            self.seen[kind] += 1
            if fails := self.seen[kind] == 1 or self._random.random() < self._share:
                self.failed[kind] += 1
                (status, body), late = next(self._answers), self._random.random() < 0.5
        if not fails:
            return False
        with contextlib.suppress(OSError):
            request = _read_request(client)
            if late and status != 429:
                with socket.create_connection(("127.0.0.1", self._target_port), 100) as server:
                    server.sendall(request)
                    server.recv(1)
            head = f"HTTP/1.1 {status} No\r\nContent-Length: {len(body)}\r\nRetry-After: 1\r\n\r\n"
            client.sendall(head.encode() + body)
        return True


class _Client(socket.socket):
    """A connection may carry many requests. It ends with the one that fails."""

    def __init__(self, client, fail):
        super().__init__(fileno=client.detach())
        self._fail = fail

    def recv(self, size_bytes):
        line = re.match(rb"[A-Z]+ (/\S*) HTTP/1", super().recv(1024, socket.MSG_PEEK))
        return b"" if line and self._fail(self, line[1].decode()) else super().recv(size_bytes)


def _read_request(client):
    with client.makefile("rb") as stream:
        head = list(itertools.takewhile(bytes.strip, stream))
        size = sum(int(line.split()[1]) for line in head if line.lower().startswith(b"content-length:"))
        return b"".join([*head, b"\r\n", stream.read(size)])
