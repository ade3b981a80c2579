"""Keeps Chromium from sending a sensitive write twice.

When a reused connection closes or is reset before any answer, Chromium sends the request again, on
any connection and unseen by the watcher. After a *protocol error* it does not. So a tunnel that may
have carried an open sensitive write never just ends: its ending is spoiled with bytes that the
browser must reject. No other tunnel is held or cut. This file decides; the tunnel does the I/O.
"""

import re

# Two different lengths are an error in any HTTP client. Plain garbage could be read as HTTP/0.9.
_BAD_HTTP = b"HTTP/1.1 502 Connection Lost\r\nContent-Length: 0\r\nContent-Length: 1\r\n\r\n"
# Longer than any TLS record: it ends an unfinished one with a wrong tag, or starts an impossible one.
_BAD_TLS = b"\xff" * (19 * 1024)
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_INTERIM = re.compile(rb"\s*HTTP/\S+ +1")  # such as 100 Continue
_STATUS_BYTES = 20

_CHANGE_CIPHER, _ALERT, _HANDSHAKE, _DATA = 20, 21, 22, 23
_HEADER_BYTES = 5
# TLS 1.3 disguises an alert as data, but its size shows: 19 bytes, or 35 with Java's padding.
_TLS13_ALERT_BYTES = (19, 35)
_MAX_TLS12_FINISHED_BYTES = 96

Site = tuple[str, int]


class OpenWrites:
    """The sensitive writes that the watcher has let go and that have no outcome yet."""

    def __init__(self) -> None:
        self.latest = 0  # counts the writes ever opened
        self._open: dict[str, tuple[Site, int]] = {}

    def add(self, write_id: str, host: str, port: int) -> None:
        self.latest += 1
        self._open[write_id] = ((host.lower().strip("[]"), port), self.latest)

    def remove(self, write_id: str) -> None:
        self._open.pop(write_id, None)

    def any_to(self, site: Site, *, up_to: int) -> bool:
        return any(to == site and number <= up_to for to, number in self._open.values())


class Carrier:
    """What one tunnel's bytes say about the writes that it may be carrying."""

    def __init__(self, writes: OpenWrites, site: Site) -> None:
        self._writes = writes
        self._site = site
        self._sent_up_to: int | None = None
        self._records: TlsRecords | None = None
        self._withheld = b""
        self._head: bytes | None = b""  # both ends of an unfinished answer's head; None once it is whole
        self.heard = False  # has the site sent anything since the browser last did?

    @property
    def at_risk(self) -> bool:
        """Has it sent bytes since a write to its site was opened, and is that write still open?"""
        return self._writes.any_to(self._site, up_to=self._sent_up_to or 0)

    @property
    def encrypted(self) -> bool:
        return self._records is not None

    @property
    def withholding(self) -> bool:
        return bool(self._withheld)

    def note_sent(self, data: bytes) -> None:
        if self._sent_up_to is None and data[0] == _HANDSHAKE:
            self._records = TlsRecords()
        self._sent_up_to = self._writes.latest
        self.heard, self._head = False, b""

    def screen(self, data: memoryview) -> memoryview:
        """What the browser may have of the site's bytes.

        A TLS close_notify is an ending too, so its last byte is kept back while a write is at risk.
        """
        self.heard = True
        if self._head is not None and not self.encrypted and self.at_risk:
            self._head = _unfinished_head(self._head + data)
        closing = self._records is not None and self._records.ends_with_alert(data) and self.at_risk
        if self._withheld:  # more has come, so that was no ending
            data = memoryview(self.release() + data)
        if closing:
            data, self._withheld = data[:-1], bytes(data[-1:])
        return data

    def release(self) -> bytes:
        withheld, self._withheld = self._withheld, b""
        return withheld

    def spoiler(self) -> bytes:
        """The last bytes for the browser, after which it will not send the request again."""
        if self.encrypted:
            return bytes(byte ^ 0xFF for byte in self.release()) + _BAD_TLS
        return (
            b"" if self._head is None else _BAD_HTTP
        )  # Chromium takes half a head and a close for an answer


def _unfinished_head(data: bytes) -> bytes | None:
    start = 0
    for end in _END_OF_HEAD.finditer(data):
        if not _INTERIM.match(data, start):
            return None
        start = end.end()
    return data[start : start + _STATUS_BYTES] + data[start + _STATUS_BYTES :][-2:]


class TlsRecords:
    """Follows the record headers in what a TLS server sends."""

    def __init__(self) -> None:
        self._header = b""
        self._left_bytes = 0
        self._kind = 0
        self._alert = False
        self._tls12 = False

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
        return size
