"""The gate without its sockets: it carries whole requests to the site, and says what became of each write."""

import asyncio
from typing import NamedTuple
from urllib.parse import urlsplit

from profilelease.guard.gate.resends import Transit
from profilelease.guard.gate.server import Gate
from tests.proof.generated.site import CLOSE, HANG


class Request(NamedTuple):
    method: str
    url: str
    kind: str  # CDP's resourceType
    frame: str
    headers: dict = {}
    body: str = ""


class PlayedGate(Gate):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self._about_to_go = []  # open writes, until the browser sends them
        self._passages = {}
        self._waits = set()

    def open_write(self, write_id, host, port, *, protect, **_):
        self._about_to_go.append((write_id, host, protect))

    def close_write(self, write_id):
        self._about_to_go = [each for each in self._about_to_go if each[0] != write_id]
        return self._passages.pop(write_id, Transit.UNKNOWN)

    def shut(self):
        super().shut()
        self._reset()

    def drop_watched(self):
        super().drop_watched()
        self._reset()

    async def carry(self, request, site, *, is_followed, reuses):
        """The answer, or None if the connection failed."""
        loop, host = asyncio.get_running_loop(), urlsplit(request.url).hostname
        write = next((each for each in self._about_to_go if is_followed and each[1] == host), None)
        if write:
            self._about_to_go.remove(write)
        write_id, _, protected = write or (None, host, False)
        for may_resend in (reuses and not protected, False):
            if not await self._lasts(loop.about(0.005)):
                return None
            if not site.connects(host):
                self._passages[write_id] = Transit.NOT_SENT
                return None
            answer = site.answer(request.method, request.url, request.headers.get("Idempotency-Key"))
            if not await self._lasts(None if answer is HANG else answer.delay_s + loop.about(0.01)):
                return None
            if answer is not CLOSE:
                return answer
            if not may_resend:
                break
        self._passages[write_id] = Transit.CUT if protected else Transit.UNKNOWN
        return None

    async def _lasts(self, seconds):
        """Does a connection stay for that long? None is for ever."""
        if not self.serves_browser:
            return False
        loop = asyncio.get_running_loop()
        self._waits.add(wait := loop.create_future())
        if seconds is not None:
            loop.call_later(seconds, lambda: wait.done() or wait.set_result(True))
        try:
            return await wait and self.serves_browser
        finally:
            self._waits.remove(wait)

    def _reset(self):
        for wait in self._waits:
            if not wait.done():
                wait.set_result(False)
