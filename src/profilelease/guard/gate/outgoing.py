"""Notices the requests in what the browser sends on a tunnel, as far as that can be done without reading TLS."""

import re
import socket
from collections.abc import Callable
from typing import NamedTuple

from profilelease.guard.gate.framing import BrowserRecords, HttpRequests, begins_tls
from profilelease.guard.gate.raw_socket import RawSocket

_LINE = re.compile(rb"(\S+) (\S+) HTTP/1\.1\r\n")
_CONTENT_TYPE = re.compile(rb"\r\ncontent-type: *([^\r;]*)", re.IGNORECASE)


class Outgoing(NamedTuple):
    """The start of a request. Under TLS nothing is known of it."""

    method: str | None = None
    path: str = ""  # with its query
    content_type: str = ""


class BrowserSocket(RawSocket):
    """Tells `on_request` of each request as it is read, and so before it is passed on."""

    def __init__(self, sock: socket.socket) -> None:
        super().__init__(sock)
        self.on_request: Callable[[Outgoing], None] | None = None  # set when the tunnel begins
        self._stream: _Plain | _Encrypted | None = None

    async def read(self, max_bytes: int) -> bytes:
        data = await super().read(max_bytes)
        self.inspect(data)
        return data

    def inspect(self, data: bytes) -> None:
        if data and self.on_request:
            self._stream = self._stream or (_Encrypted() if begins_tls(data) else _Plain())
            if request := self._stream.request_in(data):
                self.on_request(request)


class _Plain(HttpRequests):
    def request_in(self, data: bytes) -> Outgoing | None:
        begins = not (self._head or self._body_left_bytes or self._lost)
        self.follow(data)
        if not begins:
            return None
        head = data.partition(b"\r\n\r\n")[0]
        if not (line := _LINE.match(data)):
            return Outgoing()
        content_type = found[1] if (found := _CONTENT_TYPE.search(head)) else b""
        return Outgoing(*(part.decode("latin-1") for part in (line[1], line[2], content_type)))


class _Encrypted(BrowserRecords):
    def request_in(self, data: bytes) -> Outgoing | None:
        return Outgoing() if self.has_request(data) else None
