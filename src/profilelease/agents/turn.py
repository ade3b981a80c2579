"""One of a chat's leases, from its first browser call until the profile is given back."""

import asyncio
import contextlib
import selectors
from typing import Self

from profilelease.agents import results
from profilelease.client import threads
from profilelease.client.api import start
from profilelease.client.lease import AsyncLease
from profilelease.client.transport import Transport
from profilelease.core.states import Outcome
from profilelease.protocol import calls
from profilelease.protocol.errors import NeedsReview, ProfileLeaseError
from profilelease.protocol.options import LeaseOptions
from profilelease.protocol.results import Report


class Heard(str):
    """The note that says how a question to a person has ended."""


class Turn:
    """What the agent has to know is added to `notes` even if the call is cancelled, for the next result."""

    def __init__(self, transport: Transport, notes: list[str]) -> None:
        self._transport, self.lease, self._notes = transport, transport.lease, notes
        self.told = self.latest = Report((), 0, False, ())
        self.in_call = False  # the browser has had a call, and nobody has been told what that sent
        self.was_blocked = False  # for all that the agent knows
        self._asking: asyncio.Task[None] | None = None

    @classmethod
    async def take(cls, options: LeaseOptions, chat: calls.BeginChat, notes: list[str]) -> Self:
        """A cancellation gives up the place in line."""
        transport = await threads.call(lambda: start(options, "mcp"), undo=lambda started, _: started.close())
        lease = await threads.call(
            transport.begin, interrupt=transport.hang_up, undo=lambda *_: transport.end()
        )
        try:
            await threads.call(lambda: lease._call(chat))
        except BaseException:
            await threads.call(transport.end)
            raise
        return cls(transport, notes)

    @property
    def is_over(self) -> bool:
        with selectors.DefaultSelector() as selector:
            selector.register(self._transport.ending_fd, selectors.EVENT_READ)
            return bool(selector.select(0))

    @property
    def is_asking(self) -> bool:
        return bool(self._asking and not self._asking.done())

    @property
    def is_blocked(self) -> bool:
        """While a form is held its page answers nothing, and a second click would fire when the first is denied."""
        return self.is_asking or any(each.weighty and each.outcome == "held" for each in self.latest.writes)

    @property
    def waits(self) -> bool:
        """For a person or for a site, as last seen."""
        held = any(each.outcome == "held" for each in self.latest.writes)
        return self.is_asking or held or self.latest.awaits_answer

    async def begin_to_act(self) -> None:
        self.in_call = True
        self.latest = await threads.call(lambda: self.lease._call(calls.BeginCall()))

    def ask(self, message: str, *, reply: bool) -> None:
        """A person may take longer than a host waits for one call, so this asks nothing while a question waits."""

        async def ask() -> None:
            try:
                answer = await AsyncLease(self.lease).ask(message, reply=reply)
                said = (
                    f": {answer.text}" if reply else ". The page may have changed, so look before you go on."
                )
                self._notes.append(Heard(f"{answer.by} has answered{said}"))
            except ProfileLeaseError as error:
                self._notes.append(Heard(error))

        if not self.is_asking:
            self._asking, self.was_blocked = asyncio.create_task(ask()), True

    def stop_asking(self) -> None:
        if self._asking:
            self._asking.cancel()

    async def report(self) -> None:
        def take() -> None:  # it runs to its end even if the call is cancelled
            self.told = self.latest = self.lease._call(calls.GetReport())
            self._notes += results.of_report(self.told)
            self.in_call, self.was_blocked = False, self.is_blocked

        if self.is_asking:  # nobody can vouch for what a person is still doing
            self._notes.append("Your question still waits for a person. Call again to go on waiting.")
            return
        await threads.call(take)

    async def peek(self) -> None:
        self.latest = await threads.call(lambda: self.lease._call(calls.GetReport(peek=True)))

    async def end(self, failure: str = "") -> list[str]:
        """With a `failure` it ends as a crash does, and so goes to review if a write is in doubt.

        Returns the notes that it has added.
        """
        notes = []

        def end() -> None:
            result = self._transport.end("task_failed" if failure else None, failure)
            if result.outcome == Outcome.MANUAL_REVIEW:
                notes.append(results.of_error(NeedsReview(str(result.summary))))
            elif failure or not (result.done or result.outcome):
                notes.append(f"What followed: {results.quoted(self._transport.explain(result))}")
            self._notes += notes

        if self._asking and self._asking.cancel():
            with contextlib.suppress(asyncio.CancelledError):  # the lease must end all the same
                await asyncio.wait([self._asking])
        await threads.call(end)
        return notes
