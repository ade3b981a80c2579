"""The gate's check on the recorder: a request that leaves without the recorder's knowledge is a doubt.

Until the account is recorded as reached, every request is paused, so any that shows at the gate has escaped.
After that, images and the like are not paused, and only a write over plain HTTP can be told from them.
"""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any

from profilelease.browsers import builds
from profilelease.core.writes.requests import READS
from profilelease.guard.cdp_pipe import Pipe
from profilelease.guard.gate.outgoing import Outgoing
from profilelease.guard.writes.paused_request import is_answer

EVERY_REQUEST: list[dict[str, str]] = [{}]
MAX_EXPECTED_WRITES = 100_000
MAX_PASSED_WRITES = 1024  # the browser may send one of the latest again by itself

# The browser posts these by itself, and `Fetch` does not show them.
_REPORTS = ("application/csp-report", "application/reports+json", "application/ocsp-request")


class Escapes:
    def __init__(self, is_reached: Callable[[], bool]) -> None:
        """`is_reached`: does the store say that this lease has reached the network?"""
        self._is_reached = is_reached
        self._client_routes = False
        self._reached = asyncio.Event()
        # Plain HTTP writes by their method and path, the latest last.
        self._expected: OrderedDict[int, int] = OrderedDict()  # how many are still to reach the gate
        self._passed: deque[int] = deque(maxlen=MAX_PASSED_WRITES)

    def paused(self, event: dict[str, Any]) -> None:
        """The recorder is about to be shown it."""
        request = event["request"]
        if request["method"] not in READS and request["url"].startswith("http://") and not is_answer(event):
            key = hash((request["method"], "/" + request["url"].split("/", 3)[-1]))
            self._expected[key] = self._expected.pop(key, 0) + 1
            if len(self._expected) > MAX_EXPECTED_WRITES:
                self._expected.popitem(last=False)

    def has_escaped(self, host: str, request: Outgoing) -> bool:
        if self._is_reached():
            self._reached.set()
            if request.method is None or request.method in READS:
                return False
            if self._was_shown(hash((request.method, request.path))):
                return False
        return request.content_type not in _REPORTS and not builds.is_vendors_host(host)

    def _was_shown(self, key: int) -> bool:
        if not (times := self._expected.pop(key, 0)):
            return key in self._passed
        if times > 1:
            self._expected[key] = times - 1
        self._passed.append(key)
        return True

    async def pause_less_once_reached(self, pipe: Pipe, patterns: list[dict[str, str]]) -> None:
        await self._reached.wait()
        if not self._client_routes:
            pipe.notify("Fetch.enable", {"patterns": patterns})

    def client_routes(self, pipe: Pipe) -> None:
        """A client that pauses requests can turn any of them into a write, even an image's."""
        if not self._client_routes:
            self._client_routes = True
            pipe.notify("Fetch.enable", {"patterns": EVERY_REQUEST})
