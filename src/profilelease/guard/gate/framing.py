"""What can be told of a tunnel's bytes without reading TLS: where requests, heads and records begin and end."""

import re
import socket
from collections.abc import Callable
from typing import NamedTuple

from profilelease.guard.gate.raw_socket import RawSocket

_END_OF_HEAD = re.compile(rb"\n\r?\n")
_INTERIM = re.compile(rb"\s*HTTP/\S+ +1")  # such as 100 Continue
_TIMED_OUT = re.compile(rb"HTTP/1\.[01] 408\b")
_STATUS_BYTES = 20
_METHOD = re.compile(rb"(\S+) \S+ HTTP/1\.1(?:\r\n|\Z)")
_LENGTH = re.compile(rb"\r\ncontent-length: *(\d{1,18})(?:\r\n|\Z)", re.IGNORECASE)
_MAX_REQUEST_HEAD_BYTES = 256 * 1024

_CHANGE_CIPHER, _ALERT, _HANDSHAKE, _DATA = 20, 21, 22, 23
_HEADER_BYTES = 5
# TLS 1.3 disguises an alert as data, but its size shows: 19 bytes, or 35 with Java's padding.
_TLS13_ALERT_BYTES = (19, 35)
_MAX_TLS12_FINISHED_BYTES = 96
# A connection that is opened ahead of need sends only smaller records: the end of the handshake, and
# HTTP/2's preface, settings and pings. The headers of Chromium's first request on it are larger.
MIN_REQUEST_RECORD_BYTES = 128
# The 9 bytes with which HTTP/2 acknowledges settings, under each cipher that it allows.
_SETTINGS_ACK_BYTES = (25, 26, 33)

_LINE = re.compile(rb"(\S+) (\S+) HTTP/1\.1\r\n")
_CONTENT_TYPE = re.compile(rb"\r\ncontent-type: *([^\r;]*)", re.IGNORECASE)


def begins_tls(data: bytes) -> bool:
    return data[0] == _HANDSHAKE


class HttpRequests:
    """Follows the requests that Chromium sends over plain HTTP/1.1, which go one at a time."""

    def __init__(self) -> None:
        self.method: str | None = None  # of the latest request; None if that is not certain
        self._head = b""
        self._body_left_bytes = 0
        self._lost = False

    def follow(self, data: bytes) -> None:
        while not self._lost and len(data) > self._body_left_bytes:
            data = self._head + data[self._body_left_bytes :]
            head, whole, data = data.partition(b"\r\n\r\n")
            self.method, self._head, self._body_left_bytes = None, b"" if whole else head, 0
            if not whole:
                self._lost = len(head) > _MAX_REQUEST_HEAD_BYTES
            elif (line := _METHOD.match(head)) and b"\r\ntransfer-encoding:" not in head.lower():
                self.method = line[1].decode("latin-1").upper()
                self._body_left_bytes = int(length[1]) if (length := _LENGTH.search(head)) else 0
            else:
                self._lost = True
        self._body_left_bytes -= len(data)


def begins_408(data: memoryview) -> bool:
    return bool(_TIMED_OUT.match(data))


def unfinished_head(data: bytes) -> bytes | None:
    """Both ends of an answer's head, to which more bytes may be added. None once a final head is whole."""
    start = 0
    for end in _END_OF_HEAD.finditer(data):
        if not _INTERIM.match(data, start):
            return None
        start = end.end()
    return data[start : start + _STATUS_BYTES] + data[start + _STATUS_BYTES :][-2:]


class TlsRecords:
    """Follows the record headers in what a TLS server sends."""

    def __init__(self) -> None:
        self.data_records = 0  # those that cannot be alerts
        self._header = b""
        self._left_bytes = 0
        self._kind = 0
        self._alert = False
        self._tls12 = False

    @property
    def between_records(self) -> bool:
        return not (self._header or self._left_bytes)

    @property
    def disguised(self) -> bool:
        """Does the latest record pass for data? If it has an alert's size, it may be either."""
        return self._kind == _DATA

    def ends_with_alert(self, data: memoryview) -> bool:
        """Take the next bytes. Do they stop at the end of a record that may be an alert?"""
        at = self._left_bytes
        while at < len(data):
            missing = _HEADER_BYTES - len(self._header)
            self._header += data[at : at + missing]
            if len(self._header) < _HEADER_BYTES:
                self._left_bytes = 0
                return False
            at += missing + self._begin_record()
        self._left_bytes = at - len(data)
        return self._alert and self._left_bytes == 0

    def _begin_record(self) -> int:
        kind, size = self._header[0], int.from_bytes(self._header[3:])
        if (self._kind, kind) == (_CHANGE_CIPHER, _HANDSHAKE) and size <= _MAX_TLS12_FINISHED_BYTES:
            self._tls12 = True  # where alerts are not disguised
        self._alert = kind == _ALERT or (kind == _DATA and size in _TLS13_ALERT_BYTES and not self._tls12)
        self._header, self._kind = b"", kind
        self.data_records += kind == _DATA and not self._alert
        return size


class BrowserRecords(TlsRecords):
    """Follows the record headers in what Chromium sends."""

    def __init__(self) -> None:
        super().__init__()
        self.one_at_a_time = False  # is it certain to speak HTTP/1.1, and not HTTP/2?
        self._found = False

    def has_request(self, data: bytes) -> bool:
        """Take the next bytes. Does a record begin in them that is large enough to start a request?"""
        self._found = False
        self.ends_with_alert(memoryview(data))
        return self._found

    def _begin_record(self) -> int:
        before, size_bytes = self.data_records, super()._begin_record()
        large = size_bytes >= MIN_REQUEST_RECORD_BYTES
        self._found |= self.disguised and large
        # HTTP/2 opens with its preface. TLS 1.3 ends its handshake with a record that passes for data.
        if before < self.data_records == (1 if self._tls12 else 2):
            self.one_at_a_time = large
        elif size_bytes in _SETTINGS_ACK_BYTES:
            self.one_at_a_time = False
        return size_bytes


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
