"""Letting pages catch up with their worker, and say their last words.

A click returns before its page has sent anything. Without this, a mark or the end of the lease could
overtake the very write that it is about.
"""

import asyncio
import contextlib
from collections.abc import Collection
from typing import Any, NamedTuple

from profilelease.guard.cdp_pipe import CdpError, Pipe, Refused, attach, attached
from profilelease.guard.lifetime import spawn
from profilelease.host.clock import uptime_s

MAX_PAGES = 16  # besides those that the worker has used
CATCH_UP_S = 2.0  # a page with an open dialog or a slow navigation never answers

# Timers fire in order, so this one follows those that are due. A hidden page's would be throttled.
_NEXT_TASK = {"expression": "document.hidden || new Promise(go => setTimeout(go))", "awaitPromise": True}
_WORKERS_NEXT_TASK = {"expression": "new Promise(go => setTimeout(go))", "awaitPromise": True}
_SERVICE_WORKERS = {"filter": [{"type": "service_worker"}]}
_LISTENS = {
    "expression": "frames.length > 0 || ['beforeunload', 'freeze', 'pagehide', 'unload', 'visibilitychange']"
    ".some(name => getEventListeners(window)[name] || getEventListeners(document)[name])",
    "includeCommandLineAPI": True,
}
# Not by closing the tab, which costs Chromium its session cookies. This way the next page is also in the same
# process, so it comes only once the last one's handlers have run.
_LEAVE = {"expression": "location.replace('about:blank')"}
_LOADED_URL = {"expression": "document.readyState === 'complete' && location.href"}
_NOTHING = {"expression": ""}
_POLL_S = 0.01


class _Halt(NamedTuple):
    counts_from_s: float
    asking: asyncio.Task[None]


class Pages:
    """One for each browser. It stays attached to each page, since attaching costs more than all the rest."""

    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe
        self._sessions: dict[str, str] = {}  # by target
        self._silent: set[str] = set()  # those that did not answer the last time
        self._halts: dict[str, _Halt] = {}  # by target

    def halted(self, target: str, after_s: float = CATCH_UP_S) -> None:
        """It has crashed, or has opened a dialog, which its worker gets `after_s` to answer."""

        async def ask() -> None:
            # No event need tell of the end, but this is answered then, or refused when a crashed tab is reloaded.
            with contextlib.suppress(CdpError):
                await self._pipe.reply_to("Runtime.evaluate", _NOTHING, await self._session(target), None)
            self._halts.pop(target, None)

        self.runs_again(target)
        self._halts[target] = _Halt(uptime_s() + after_s, spawn(ask()))

    def runs_again(self, target: str) -> None:
        if halt := self._halts.pop(target, None):
            halt.asking.cancel()

    def is_halted(self, target: str) -> bool:
        """Then it runs no script, so it has nothing to send or to store, and nothing waits for it."""
        return target in self._halts and uptime_s() >= self._halts[target].counts_from_s

    async def catch_up(self, used: Collection[str] = ()) -> None:
        """Return when the pages have run the tasks that they had queued. Best effort."""
        # These need not wait for the browser's list.
        known = {*list(self._sessions)[-MAX_PAGES:], *(each for each in used if each in self._sessions)}
        limit_s = CATCH_UP_S * (1 + len(used) // MAX_PAGES)
        await asyncio.gather(
            *(self._catch_up(each, limit_s) for each in known), self._catch_up_others(known, used, limit_s)
        )

    async def catch_up_service_workers(self) -> None:
        """After the pages, whose writes they may have yet to pass on. Best effort."""

        async def catch_up(target: str) -> None:
            with contextlib.suppress(CdpError, TimeoutError):
                # Only for now, since one that is attached to is never stopped.
                async with asyncio.timeout(CATCH_UP_S), attached(self._pipe, target, CATCH_UP_S) as session:
                    for _ in range(2):  # reading a request's body takes a task of its own
                        await self._pipe.call("Runtime.evaluate", _WORKERS_NEXT_TASK, session=session)

        with contextlib.suppress(CdpError):
            listed = await self._pipe.call("Target.getTargets", _SERVICE_WORKERS, timeout_s=CATCH_UP_S)
            of_sites = [each["targetId"] for each in listed["targetInfos"] if each["url"].startswith("http")]
            await asyncio.gather(*map(catch_up, of_sites[:MAX_PAGES]))

    async def clear_consoles(self) -> None:
        """The browser repeats a page's old lines to each client that begins to listen. Best effort."""

        async def clear(target: str) -> None:
            with contextlib.suppress(CdpError):
                session = await self._session(target)
                self._pipe.notify("Log.clear", session=session)
                await self._pipe.call("Runtime.discardConsoleEntries", session=session, timeout_s=CATCH_UP_S)

        with contextlib.suppress(CdpError):
            await asyncio.gather(
                *(clear(each) for each in await self._on_the_web() if not self.is_halted(each))
            )

    async def that_listen(self, tabs: Collection[str]) -> list[str]:
        """Those that have something to do when they are left. For the others, that would only take time."""
        asked = [tab for tab in tabs if tab not in self._silent and not self.is_halted(tab)]
        answers = await asyncio.gather(*(self._value(tab, _LISTENS) for tab in asked))
        return [tab for tab, does in zip(asked, answers, strict=True) if does is True]

    async def any_loading(self) -> bool:
        """A tab that waits for its next page does not answer. One that waits for its first is still blank."""

        async def has_loaded(tab: dict[str, Any]) -> bool:
            url = await self._value(tab["targetId"], _LOADED_URL)
            return bool(url) and not (url == "about:blank" and tab["url"].startswith("http"))

        targets = (await self._pipe.call("Target.getTargets"))["targetInfos"]
        return not all(await asyncio.gather(*(has_loaded(t) for t in targets if t["type"] == "page")))

    async def leave(self, tab: str) -> None:
        """As a person would who answers "Leave" when the page asks. Best effort."""
        with contextlib.suppress(CdpError, TimeoutError):
            session = await self._session(tab)
            with self._pipe.events_of(session) as events:
                async with asyncio.timeout(CATCH_UP_S):
                    await self._pipe.call("Page.enable", session=session)
                    self._pipe.notify("Runtime.evaluate", _LEAVE, session=session)
                    while not any(_is_new_page(event) for event in events):
                        if any(event["method"] == "Page.javascriptDialogOpening" for event in events):
                            self._pipe.notify(
                                "Page.handleJavaScriptDialog", {"accept": True}, session=session
                            )
                        events.clear()
                        await asyncio.sleep(_POLL_S)

    def detached(self, session: str) -> None:
        for target in [target for target, each in self._sessions.items() if each == session]:
            del self._sessions[target]
            self.runs_again(target)
        self._silent.intersection_update(self._sessions)

    async def _on_the_web(self) -> list[str]:
        targets = (await self._pipe.call("Target.getTargets", timeout_s=CATCH_UP_S))["targetInfos"]
        return [
            t["targetId"] for t in targets if t["type"] in ("page", "iframe") and t["url"].startswith("http")
        ]

    async def _catch_up_others(self, known: Collection[str], used: Collection[str], limit_s: float) -> None:
        with contextlib.suppress(CdpError):
            pages = await self._on_the_web()
            others = [
                page for n, page in enumerate(pages) if (n < MAX_PAGES or page in used) and page not in known
            ]
            await asyncio.gather(*(self._catch_up(each, limit_s) for each in others))

    async def _catch_up(self, target: str, limit_s: float) -> None:
        if self.is_halted(target):
            return
        self._silent.add(target)
        with contextlib.suppress(CdpError, TimeoutError):
            session = await self._session(target)
            async with asyncio.timeout(limit_s):
                for _ in range(2):  # submitting a form queues a task of its own
                    with contextlib.suppress(Refused):  # it has gone on to another page
                        await self._pipe.call("Runtime.evaluate", _NEXT_TASK, session=session)
            self._silent.discard(target)

    async def _value(self, tab: str, script: dict[str, Any]) -> object:
        """None if the page does not answer."""
        with contextlib.suppress(CdpError):
            session = await self._session(tab)
            reply = await self._pipe.call("Runtime.evaluate", script, session=session, timeout_s=CATCH_UP_S)
            return reply.get("result", {}).get("value")
        return None

    async def _session(self, target: str) -> str:
        if (session := self._sessions.get(target)) is None:
            session = self._sessions[target] = await attach(self._pipe, target, CATCH_UP_S)
        return session


def _is_new_page(event: dict[str, Any]) -> bool:
    return event["method"] == "Page.frameNavigated" and "parentId" not in event["params"]["frame"]
