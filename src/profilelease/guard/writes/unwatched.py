"""Traffic that is no readable write: the lease's first request, what passes the gate unseen, and what avoids it."""

import asyncio
from typing import Any

from msgspec.structs import replace

from profilelease.core.leasing import progress
from profilelease.core.writes import refusals
from profilelease.core.writes.ledger import Write
from profilelease.core.writes.requests import UNWATCHED, Request, redact
from profilelease.guard.cdp_pipe import Pipe
from profilelease.guard.context import Guard
from profilelease.guard.lifetime import spawn
from profilelease.guard.writes.activity import Activity
from profilelease.guard.writes.classifier import Classifier
from profilelease.guard.writes.open_writes import new_write_id
from profilelease.guard.writes.paused_request import read_paused, refuse, release
from profilelease.protocol.errors import ProfileLeaseError

# These stand in place of the host.
_COOKIE_READ = Request(UNWATCHED, "a client read the cookies, as Playwright's context.request does")
_ROUTED_WRITE = Request(UNWATCHED, "a client was shown a write, which Playwright's route.fetch may send")
_NO_COOKIE_READ = (
    "Reading all cookies is refused, because a client could then send what the guard cannot see, and {why}. "
    "Send the request from the page, with page.evaluate and fetch."
)


class FirstRequest:
    """Nothing leaves before the store says that the account was reached. Only the lease's first request waits."""

    def __init__(self, guard: Guard) -> None:
        self.recorded = False
        self._guard = guard
        self._commit: asyncio.Task[Any] | None = None

    def let_go(self, pipe: Pipe, request_id: str, url: str, *, see_answer: bool = False) -> None:
        async def after_first() -> None:
            try:
                await self.record(redact(url))
            finally:
                if self.recorded:
                    release(pipe, request_id, see_answer=see_answer)
                else:
                    refuse(pipe, request_id)

        if self.recorded:
            release(pipe, request_id, see_answer=see_answer)
        elif self._guard.gate.serves_browser:
            self._guard.lifetime.spawn(after_first())
        else:
            refuse(pipe, request_id)

    def note(self, url: str | None) -> asyncio.Task[Any]:
        """Without waiting: the commit of a write that follows cannot overtake this one."""
        if self._commit is None:
            self._commit = self._guard.lifetime.spawn(
                self._guard.store_writer.commit(progress.first_request, url)
            )
        return self._commit

    async def record(self, url: str | None) -> None:
        if not self.recorded:
            await asyncio.shield(self.note(url))
            self.recorded = True


class Unwatched:
    def __init__(
        self,
        guard: Guard,
        classifier: Classifier,
        activity: Activity,
        first_request: FirstRequest,
        turn: asyncio.Lock,
        acted: asyncio.Event,
    ) -> None:
        """`turn` and `acted` are the recorder's."""
        self._guard, self._classifier, self._activity = guard, classifier, activity
        self._first_request, self._turn, self._acted = first_request, turn, acted

    async def at_gate(self, host: str, port: int, websocket: bool) -> None:
        """Record that bytes which we cannot read are about to go to a site. Raises if they may not."""
        request = Request(UNWATCHED, f"{host}:{port}", websocket=websocket)
        if not websocket:
            self._activity.act()  # the site may answer it through the page
        write = await self._describe(request)
        if refusal := self._classifier.refusal(request, write):
            self._classifier.note_refused(write, refusal)
            raise ProfileLeaseError(self._guard.note_refusal(write, refusal))
        await self._record(write)

    async def cookies_asked_for(self) -> None:
        """By a client whose own requests avoid the gate. Raises if it may not have them."""
        self._activity.act()
        write = await self._describe(_COOKIE_READ)
        if refusal := self._classifier.refusal(_COOKIE_READ, write):
            self._guard.counter.add(write, refusal)  # some tools ask by themselves, so this fails no task
            self._classifier.note_refused(write, refusal)
            raise ProfileLeaseError(_NO_COOKIE_READ.format(why=refusals.REFUSALS[refusal].why))
        await self._record_sign(write)

    async def shown_to_client(self, event: dict[str, Any]) -> None:
        """A client that has paused a request may send it by itself, so that neither we nor the gate see it."""
        if not self._classifier.only_reads(read_paused(event).request):
            await self._record_sign(await self._describe(_ROUTED_WRITE))

    async def _describe(self, request: Request) -> Write:
        async with self._turn:
            return self._classifier.describe(request)

    async def _record_sign(self, write: Write) -> None:
        if write.url not in (signs := self._guard.task.signs):
            signs[write.url] = spawn(self._record(write))
        await asyncio.shield(signs[write.url])

    async def _record(self, write: Write) -> None:
        await self._first_request.record(None)
        if write.excuse:
            self._guard.counter.add(write)
        else:
            self._acted.set()
            await self._guard.store_writer.commit(progress.request, replace(write, id=new_write_id()))
