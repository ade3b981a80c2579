"""Keeping every request under the recorder, and the gate's check that none has escaped it."""

import asyncio
import contextlib
from collections import OrderedDict, deque
from collections.abc import AsyncIterator, Callable
from typing import Any

from profilelease.browsers import builds, chromium
from profilelease.core.writes.requests import READS
from profilelease.guard.cdp_pipe import CALL_TIMEOUT_S, Pipe, Refused, attached
from profilelease.guard.gate.framing import Outgoing
from profilelease.guard.writes.paused_request import is_answer

EVERY_REQUEST: list[dict[str, str]] = [{}]
MAX_EXPECTED_WRITES = 100_000
MAX_PASSED_WRITES = 1024  # the browser may send one of the latest again by itself

# The browser posts these by itself, and `Fetch` does not show them.
_REPORTS = ("application/csp-report", "application/reports+json", "application/ocsp-request")

_DOCUMENTS = ("page", "iframe", "background_page", "webview", "other")


class Escapes:
    """A request that leaves without the recorder's knowledge is a doubt.

    Until the account is recorded as reached, every request is paused, so any that shows at the gate has escaped.
    After that, images and the like are not paused, and only a write over plain HTTP can be told from them.
    """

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


@contextlib.asynccontextmanager
async def early_contexts_covered(pipe: Pipe) -> AsyncIterator[None]:
    """Enables `Fetch`. Inside the block, no context is older. After it, the extensions' workers run again.

    `Fetch.enable` on the browser covers only the contexts that are made after it. The first tab, and the
    workers and pages of extensions, may be older. All this happens while the gate is still shut.
    """
    # The browser takes calls in the order in which they are sent.
    _, listed = await asyncio.gather(
        pipe.call("Fetch.enable", {"patterns": EVERY_REQUEST}), pipe.call("Target.getTargets")
    )
    targets = listed["targetInfos"]
    await asyncio.gather(*(_renew_loaders(pipe, t["targetId"]) for t in targets if t["type"] in _DOCUMENTS))
    workers = [t["url"] for t in targets if t["type"] == "service_worker"]
    extensions = list(filter(chromium.is_users_extension, workers))
    if not (extensions or any(url.startswith("http") for url in workers)):
        yield
        return
    async with _session_on_a_tab(pipe) as session:
        # Nothing renews the loaders of a running worker. A site's is started again by its next event.
        await pipe.call("ServiceWorker.enable", session=session)
        await pipe.call("ServiceWorker.stopAllWorkers", session=session)
        yield
        for url in extensions:
            scope = "/".join(url.split("/")[:3]) + "/"
            pipe.notify("ServiceWorker.startWorker", {"scopeURL": scope}, session=session)


async def _renew_loaders(pipe: Pipe, target: str) -> None:
    """A document gets new loaders when its own interception changes, and those obey the browser's too."""
    with contextlib.suppress(Refused):  # it has gone
        async with attached(pipe, target, CALL_TIMEOUT_S) as session:
            await pipe.call("Fetch.enable", {"patterns": []}, session=session)
            pipe.notify("Fetch.disable", session=session)


@contextlib.asynccontextmanager
async def _session_on_a_tab(pipe: Pipe) -> AsyncIterator[str]:
    """The browser's own session cannot reach service workers, and an extension may be up before any tab."""
    target = await pipe.call(
        "Target.createTarget", {"url": "about:blank", "hidden": True, "background": True}
    )
    try:
        async with attached(pipe, target["targetId"], CALL_TIMEOUT_S) as session:
            yield session
    finally:
        await pipe.call("Target.closeTarget", target)
