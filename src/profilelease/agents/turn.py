"""One of a chat's leases, from its first browser call until the profile is given back."""

import selectors
from typing import Self

from profilelease.agents import results
from profilelease.client import threads
from profilelease.client.api import start
from profilelease.client.transport import Transport
from profilelease.core.states import Outcome
from profilelease.protocol import calls
from profilelease.protocol.errors import NeedsReview
from profilelease.protocol.options import LeaseOptions
from profilelease.protocol.results import Report


class Turn:
    """What the agent has to know is added to `notes` even if the call is cancelled, for the next result."""

    def __init__(self, transport: Transport, notes: list[str]) -> None:
        self._transport, self.lease, self._notes = transport, transport.lease, notes
        self.told = self.latest = Report((), 0, False, ())
        self.in_call = False  # the browser has had a call, and nobody has been told what that sent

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
    def waits(self) -> bool:
        """For a person or for a site, as last seen."""
        return self.latest.awaits_answer or any(each.outcome == "held" for each in self.latest.writes)

    async def report(self) -> None:
        def take() -> None:
            self.told = self.latest = self.lease._call(calls.GetReport())
            self._notes += results.of_report(self.told)

        await threads.call(take)
        self.in_call = False

    async def peek(self) -> None:
        self.latest = await threads.call(lambda: self.lease._call(calls.GetReport(peek=True)))

    async def end(self, failure: str = "") -> None:
        """With a `failure` it ends as a crash does, and so goes to review if a write is in doubt."""

        def end() -> None:
            result = self._transport.end("task_failed" if failure else None, failure)
            if result.outcome == Outcome.MANUAL_REVIEW:
                self._notes.append(results.of_error(NeedsReview(str(result.summary))))
            elif failure or not (result.done or result.outcome):
                self._notes.append(self._transport.explain(result))

        await threads.call(end)


def holds_up_page(report: Report) -> bool:
    """While a form is held its page answers nothing, and a second click would fire when the first is denied."""
    return any(each.weighty and each.outcome == "held" for each in report.writes)
