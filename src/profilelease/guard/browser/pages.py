"""Letting pages catch up with their worker.

A click returns before its page has sent anything. Without this, a mark or the end of the lease could
overtake the very write that it is about.
"""

import asyncio
import contextlib

from profilelease.guard.cdp_pipe import CdpError, Pipe, attach

MAX_PAGES = 16
CATCH_UP_S = 2.0  # a page with an open dialog or a slow navigation never answers

# Timers fire in order, so this one follows those that are due. A hidden page's would be throttled.
_NEXT_TASK = {"expression": "document.hidden || new Promise(go => setTimeout(go))", "awaitPromise": True}


class Pages:
    """One for each browser. It stays attached to each page, since attaching costs more than all the rest."""

    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe
        self._sessions: dict[str, str] = {}  # by target

    async def catch_up(self) -> None:
        """Return when the pages have run the tasks that they had queued. Best effort."""
        known = list(self._sessions)[-MAX_PAGES:]  # these need not wait for the browser's list
        await asyncio.gather(*map(self._catch_up, known), self._catch_up_others(known))

    def detached(self, session: str) -> None:
        self._sessions = {target: each for target, each in self._sessions.items() if each != session}

    async def _catch_up_others(self, known: list[str]) -> None:
        with contextlib.suppress(CdpError):
            targets = (await self._pipe.call("Target.getTargets", timeout_s=CATCH_UP_S))["targetInfos"]
            pages = [t for t in targets if t["type"] in ("page", "iframe") and t["url"].startswith("http")]
            others = [page["targetId"] for page in pages[:MAX_PAGES] if page["targetId"] not in known]
            await asyncio.gather(*map(self._catch_up, others))

    async def _catch_up(self, target: str) -> None:
        with contextlib.suppress(CdpError, TimeoutError):
            if (session := self._sessions.get(target)) is None:
                session = self._sessions[target] = await attach(self._pipe, target, CATCH_UP_S)
            async with asyncio.timeout(CATCH_UP_S):
                for _ in range(2):  # submitting a form queues a task of its own
                    await self._pipe.call("Runtime.evaluate", _NEXT_TASK, session=session)
