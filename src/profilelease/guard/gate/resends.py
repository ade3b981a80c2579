"""Keeps Chromium from sending a write twice, and says what became of each write.

When a reused connection closes or is reset before any answer, Chromium sends the request again, on
any connection and unseen by the recorder. After a *protocol error* it does not. So a tunnel that may
have carried an open write never just ends: its ending is spoiled with bytes that the browser must
reject.

Sites close idle connections all the time, and the resend exists for a request that crosses such an
ending. An ordinary write keeps that help: it counts only once it has been on its tunnel for longer
than a crossing takes. A *protected* write counts from its first byte.

In TLS 1.3 an ending can look exactly like a small answer. Such a record is passed on *in doubt*, and
the browser shows which it was: after an ending it closes that tunnel before it sends anything again.
Only then is the resend itself refused. This file decides; the tunnel does the I/O.
"""

import contextlib
import functools
import ipaddress
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from profilelease.guard.gate.framing import (
    BrowserRecords,
    HttpRequests,
    TlsRecords,
    begins_408,
    begins_tls,
    unfinished_head,
)

RESEND_WITHIN_S = 2
# An ending that was on its way when a request left comes within a round trip. Twice that is allowed, and this.
CLOSING_MARGIN_S = 0.1

# Two different lengths are an error in any HTTP client. Plain garbage could be read as HTTP/0.9.
_BAD_HTTP = b"HTTP/1.1 502 Connection Lost\r\nContent-Length: 0\r\nContent-Length: 1\r\n\r\n"
# Longer than any TLS record: it ends an unfinished one with a wrong tag, or starts an impossible one.
_BAD_TLS = b"\xff" * (19 * 1024)
_START_OF_RECORD = b"\x17"

Site = tuple[str, int]


class Transit(StrEnum):
    """What the gate knows of a write's way to its site. An answer outranks it."""

    NOT_SENT = "not_sent"  # its site could not be reached, had no tunnel at any time, and has none coming
    CUT = "cut"  # an ending was spoiled on a tunnel that may have carried it
    UNKNOWN = "unknown"


class _Kind(NamedTuple):
    protected: bool
    method: str | None  # None where it was not given


class _UpTo(NamedTuple):
    """A moment for the protected writes, and one for the others."""

    protected: int = 0
    ordinary: int = 0

    def of(self, kind: _Kind) -> int:
        return self.protected if kind.protected else self.ordinary


@dataclass
class _Traffic:
    """One site's connections and open writes. A moment is given as the number of the latest write."""

    connections: int = 0  # tunnels, and attempts to make one
    ways_open: int = 0  # those of them over which bytes may yet reach the site
    writes: dict[_Kind, OrderedDict[int, None]] = field(default_factory=dict)  # oldest first
    reached_at: int = 0
    missed_at: int = 0
    cut_up_to: dict[_Kind, int] = field(default_factory=dict)
    # For each tunnel in doubt: has the browser said something on it that the gate has yet to read?
    in_doubt: dict["Carrier", Callable[[], bool]] = field(default_factory=dict)
    resends_up_to: _UpTo = field(default_factory=_UpTo)
    resends_until_s: float = 0

    def kinds_at_risk(self, sent: str | None, up_to: _UpTo) -> list[_Kind]:
        """Those of the writes, open by then, that a request with the method `sent` could be."""
        return [
            kind
            for kind, numbers in self.writes.items()
            if (kind.method == sent or None in (kind.method, sent)) and next(iter(numbers)) <= up_to.of(kind)
        ]


class WritesInFlight:
    """The writes that the recorder has let go and that have no outcome yet. No call loops over them."""

    def __init__(self) -> None:
        self.latest = 0  # counts the writes ever opened
        self._open: dict[str, tuple[Site, int, _Kind]] = {}
        self._sites: dict[Site, _Traffic] = {}

    def add(self, write_id: str, host: str, port: int, *, protect: bool, method: str | None = None) -> None:
        self.remove(write_id)
        self.latest += 1
        site, kind = (_as_socks_names_it(host), port), _Kind(protect, method and method.upper())
        self._open[write_id] = (site, self.latest, kind)
        self.traffic(site).writes.setdefault(kind, OrderedDict())[self.latest] = None

    def remove(self, write_id: str) -> Transit:
        if write_id not in self._open:
            return Transit.UNKNOWN
        site, number, kind = self._open.pop(write_id)
        traffic = self._sites[site]
        del traffic.writes[kind][number]
        if not traffic.writes[kind]:
            del traffic.writes[kind]
        self._drop_if_idle(site)
        if number <= traffic.cut_up_to.get(kind, 0):
            return Transit.CUT
        # Without a failed attempt, the browser may just not have begun yet.
        if traffic.reached_at < number <= traffic.missed_at and not traffic.ways_open:
            return Transit.NOT_SENT
        return Transit.UNKNOWN

    @contextlib.contextmanager
    def connection(self, site: Site) -> Iterator["Carrier"]:
        """Spans one of the browser's connections, from before the attempt to reach its site."""
        traffic, carrier = self.traffic(site), Carrier(self, site)
        traffic.connections += 1
        traffic.ways_open += 1
        try:
            yield carrier
        finally:
            carrier.end_doubt()
            carrier.note_way_closed()
            traffic.connections -= 1
            self._drop_if_idle(site)

    def traffic(self, site: Site) -> _Traffic:
        return self._sites.setdefault(site, _Traffic())

    def _drop_if_idle(self, site: Site) -> None:
        if not (self._sites[site].connections or self._sites[site].writes):
            del self._sites[site]


@functools.lru_cache(maxsize=256)
def _as_socks_names_it(host: str) -> str:
    try:
        return str(ipaddress.ip_address(host.strip("[]")))
    except ValueError:
        return host.lower()


class Carrier:
    """What one tunnel's bytes say about the writes that it may be carrying."""

    def __init__(self, writes: WritesInFlight, site: Site) -> None:
        self._writes = writes
        self._traffic = writes.traffic(site)
        self._began_at_s = time.monotonic()
        self._sent_up_to: int | None = None
        self._stayed_up_to = 0  # the same, for bytes that left too long ago to have crossed an ending
        self._recent: deque[tuple[float, int]] = deque()  # when `_sent_up_to` rose since then, and to what
        self._requests = HttpRequests()
        self._browsers_records = BrowserRecords()
        self._records: TlsRecords | None = None
        self._records_before = 0  # how many the site had sent when the browser last did
        self._withheld = b""
        self._head: bytes | None = b""  # both ends of an unfinished answer's head; None once it is whole
        self._way_open = True
        self.reached = False  # was the connection to the site made?
        self.round_trip_s = 0.0
        self.heard = False  # has the site sent anything since the browser last did?

    @property
    def at_risk(self) -> bool:
        """Could what it has sent be a write that is still open, and that the site may have?"""
        return bool(self._kinds_at_risk())

    @property
    def answered(self) -> bool:
        """Does it carry one request at a time, and has the site begun to answer the latest?"""
        if self._records is None:
            return self._head is None
        return self._browsers_records.one_at_a_time and self._records.data_records > self._records_before

    @property
    def encrypted(self) -> bool:
        return self._records is not None

    @property
    def may_be_answered(self) -> bool:
        """Could the site's last bytes be an answer, which the recorder is about to report?"""
        return self.heard and (self._records is not None or self._head is None)

    @property
    def withholding(self) -> bool:
        return bool(self._withheld)

    @property
    def may_be_withholding_data(self) -> bool:
        return self._records is not None and self._records.disguised

    @property
    def in_doubt(self) -> bool:
        return self in self._traffic.in_doubt

    @property
    def must_wait(self) -> bool:
        """Could the browser have closed a tunnel in doubt, without the gate having seen it yet?"""
        return any(has_news() for other, has_news in self._traffic.in_doubt.items() if other is not self)

    @property
    def must_refuse(self) -> bool:
        """Could its next bytes be a resend? Reaching the site may have been slow, which does not count."""
        traffic = self._traffic
        asked_at_s = self._began_at_s if self._sent_up_to is None else time.monotonic()
        return asked_at_s < traffic.resends_until_s and bool(
            traffic.kinds_at_risk(None, traffic.resends_up_to)
        )

    def note_sent(self, data: bytes, *, refused: bool = False) -> None:
        """Called whenever bytes are about to leave, with those that it has not been shown before."""
        if self._sent_up_to is None and begins_tls(data):
            self._records = TlsRecords()
        if self.answered:
            self._forget_sent()
        if self._records is None:
            self._requests.follow(data)
        else:
            self._browsers_records.has_request(data)
            self._records_before = self._records.data_records
        if self._sent_up_to != self._writes.latest:
            self._sent_up_to = self._writes.latest
            self._age()
            self._recent.append((time.monotonic(), self._sent_up_to))
        if refused:
            self._stayed_up_to = self._sent_up_to
        self.heard, self._head = False, b""

    def note_way_closed(self) -> None:
        """Nothing more leaves. The browser may notice that only as it looks for a connection for its next write."""
        if self._way_open:
            self._way_open = False
            self._traffic.ways_open -= 1
            if self.reached:
                self._traffic.reached_at = self._writes.latest
            else:
                self._traffic.missed_at = self._writes.latest

    def note_too_late(self, data: bytes) -> None:
        """These bytes came after the site's ending, and do not leave.

        If they follow an answer, the browser is done with the request that did leave. It may be sending
        a write again with a password, after a 401 that the recorder is not shown, and must be let retry.
        """
        if self._records is not None and self._browsers_records.has_request(data) and self.answered:
            self._forget_sent()

    def screen(self, data: memoryview) -> memoryview:
        """What the browser may have of the site's bytes.

        A TLS close_notify is an ending too, so its last byte is kept back while a write is at risk.
        """
        if self._records is None and not self.heard and begins_408(data) and self.at_risk:
            return memoryview(self.spoiler())  # Chromium takes this answer for an ending, and resends
        self.heard = True
        self.end_doubt()  # nothing follows an ending
        if self._head is not None and self._records is None and self._traffic.writes:
            self._head = unfinished_head(self._head + data)
        closing = self._records is not None and self._records.ends_with_alert(data) and self.at_risk
        if self._withheld:
            data = memoryview(self.release() + data)
        if closing:
            data, self._withheld = data[:-1], bytes(data[-1:])
        return data

    def release(self) -> bytes:
        withheld, self._withheld = self._withheld, b""
        return withheld

    def begin_doubt(self, has_news: Callable[[], bool]) -> None:
        self._traffic.in_doubt[self] = has_news

    def end_doubt(self) -> None:
        self._traffic.in_doubt.pop(self, None)

    def note_browser_closed(self) -> None:
        """In good order, so it had read all that it was given. Unread bytes would have made it a reset."""
        if self.in_doubt and self.at_risk:
            traffic = self._traffic
            traffic.resends_up_to = _UpTo(*map(max, traffic.resends_up_to, self._up_to()))
            traffic.resends_until_s = time.monotonic() + RESEND_WITHIN_S
        self.end_doubt()

    def placeholder(self) -> bytes:
        """Keeps the browser from taking an ended tunnel for an idle one, while its ending is put off."""
        looks_idle = self._records is not None and self._records.between_records
        return _START_OF_RECORD if looks_idle and not (self._withheld or self.in_doubt) else b""

    def spoiler(self) -> bytes:
        """The last bytes for the browser, after which it will not send the request again."""
        if self._records is None and self._head is None:
            return b""  # a whole head is an answer, so a clean close is enough
        cut_up_to = self._traffic.cut_up_to
        for kind in self._kinds_at_risk():  # the ending fails the younger ones too
            cut_up_to[kind] = max(cut_up_to.get(kind, 0), self._sent_up_to or 0)
        if self._records is None:
            return _BAD_HTTP  # Chromium takes half a head and a close for an answer
        return bytes(byte ^ 0xFF for byte in self.release()) + _BAD_TLS

    def _kinds_at_risk(self) -> list[_Kind]:
        return self._traffic.kinds_at_risk(self._requests.method, self._up_to())

    def _up_to(self) -> _UpTo:
        self._age()
        return _UpTo(self._sent_up_to or 0, 0 if self.answered else self._stayed_up_to)

    def _age(self) -> None:
        before_s = time.monotonic() - 2 * self.round_trip_s - CLOSING_MARGIN_S
        while self._recent and self._recent[0][0] < before_s:
            self._stayed_up_to = max(self._stayed_up_to, self._recent.popleft()[1])

    def _forget_sent(self) -> None:
        self._sent_up_to = self._stayed_up_to = 0
        self._recent.clear()
