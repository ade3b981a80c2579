"""One agent's chat: its calls one at a time, and when it takes a profile and gives it back."""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mcp import types

from profilelease.agents import own_tools, results
from profilelease.agents.browser_tools import BrowserTools, GivenUp, only_looks
from profilelease.agents.endpoint import Endpoint
from profilelease.agents.references import References
from profilelease.agents.turn import Heard, Turn
from profilelease.client import threads
from profilelease.client.lease import log
from profilelease.protocol import calls, wire
from profilelease.protocol.errors import InvalidInput, LeaseLost, NeedsLogin, ProfileLeaseError
from profilelease.protocol.options import LeaseOptions

MAX_CALLS = 32  # that run or wait for their turn
MAX_WAIT_S = 45.0  # in one call, for a person or a site. Most hosts give up after 60 s
LOOK_EVERY_S = 0.25

_CLOSE = "browser_close"
_PAGE_WAITS = "This call was not run, as the page waits for that answer."
_OWN_BROWSER = (
    "The browser tools have not connected to the profile's browser. One that they start by themselves is neither "
    "logged in nor guarded. Tell your user to give them PROFILELEASE_CDP_URL."
)


class Setup(NamedTuple):
    names: Sequence[str]
    options: LeaseOptions  # with the tag, if there is one
    idle_s: float
    command: Sequence[str]


class _Said(NamedTuple):
    content: Sequence[types.ContentBlock] = ()
    failed: bool = False
    notes: Sequence[str] = ()


class Chat:
    def __init__(self, setup: Setup, folder: Path) -> None:
        self._setup, self._id = setup, os.urandom(8).hex()
        self._endpoint, self._references = Endpoint(), References(folder)
        self._browser_tools = BrowserTools(setup.command, folder, self._endpoint)
        self._wanted = setup.names[0] if setup.names else None  # None: any of the pool
        self._turn: Turn | None = None
        self._notes: list[str] = []  # for the next result
        self._one_at_a_time = asyncio.Lock()
        self._calls: set[asyncio.Task[_Said]] = set()
        self._watcher: asyncio.Task[None] | None = None
        self._active_s = 0.0  # when a call last began or ended

    async def start(self) -> None:
        await self._endpoint.start()
        self._browser_tools.start()

    async def stop(self) -> None:
        """Between calls this is a clean end. During one, or after one that was cancelled, it is a crash."""
        for task in filter(None, [*self._calls, self._watcher]):
            task.cancel()
        notes = []
        if (
            self._turn and self._turn.in_call
        ):  # at once, or a report that nobody reads would excuse its writes
            notes = await self._end_turn("its agent stopped during a call")
        async with self._one_at_a_time:
            if self._turn:
                notes = await self._end_turn()
        for note in notes:
            log().warning("%s", note)
        await self._browser_tools.close()

    async def tools(self) -> list[types.Tool]:
        """Ours are listed even if the others cannot be, so that `profiles` can say why."""
        try:
            theirs = await self._browser_tools.tools()
        except ProfileLeaseError as error:
            log().warning("%s", error)
            self._notes[:] = dict.fromkeys([*self._notes, str(error)])
            theirs = {}
        return [*(tool for name, tool in theirs.items() if name not in own_tools.OWN), *own_tools.listed()]

    async def call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        if len(self._calls) >= MAX_CALLS:
            return results.result(
                [f"{MAX_CALLS} calls are under way. Wait for their results."], (), failed=True
            )
        # In a task of its own, because the SDK repeats a cancellation at every wait, and that would stop the clean-up.
        self._calls.add(call := asyncio.create_task(self._in_turn(name, arguments)))
        call.add_done_callback(self._calls.discard)
        try:
            said = await asyncio.shield(call)
        except asyncio.CancelledError:
            if not (call.cancel() or call.cancelled()):  # it has just ended, and nobody will read its notes
                self._notes[:0] = call.result().notes
            raise
        return results.result(said.notes, said.content, failed=said.failed)

    async def _in_turn(self, name: str, arguments: dict[str, Any]) -> _Said:
        async with self._one_at_a_time:
            self._active_s = time.monotonic()
            try:
                said = await self._answer(name, arguments)
            finally:
                self._active_s = time.monotonic()
            notes, self._notes[:] = list(self._notes), []  # before the next call can add its own
            return said._replace(notes=notes)

    async def _answer(self, name: str, arguments: dict[str, Any]) -> _Said:
        try:
            await self._notice_loss()
            if self._turn and self._turn.in_call:  # it was cancelled, and may have left a form waiting
                await self._turn.report()
            if name in own_tools.OWN:
                await self._own_tool(wire.load(own_tools.OWN[name], arguments, name))
                return _Said()
            return await self._browser_tool(name, arguments)
        except LeaseLost:
            await self._end_lost_turn()
        except ProfileLeaseError as error:
            self._notes.append(results.of_error(error))
        return _Said(failed=True)

    # The tools

    async def _browser_tool(self, name: str, arguments: dict[str, Any]) -> _Said:
        if (tool := (await self._browser_tools.tools()).get(name)) is None:
            raise InvalidInput(f"There is no tool {results.quoted(name)}. Use one that is listed.")
        if name == _CLOSE:
            await self._give_back_on_request()
            return _Said()
        arguments.pop("_meta", None)  # Playwright MCP would take a working folder from it
        arguments = self._references.for_tools(arguments)
        turn = self._turn or await self._take_turn()
        if turn.was_blocked:
            await self._wait_while(turn, lambda: turn.is_blocked)
            if turn.was_blocked:
                raise ProfileLeaseError(_PAGE_WAITS)
            if not only_looks(tool):
                raise ProfileLeaseError(
                    "This call was not run, as you made it before the answer came. Look first."
                )
        if not only_looks(tool):
            await turn.begin_to_act()
            if turn.is_blocked:  # the page has sent it since the last result
                await turn.report()
                raise ProfileLeaseError(_PAGE_WAITS)
        return await self._pass_on(turn, name, arguments)

    async def _pass_on(self, turn: Turn, name: str, arguments: dict[str, Any]) -> _Said:
        turn.in_call = True
        try:
            result = await self._browser_tools.call(name, arguments)
        except asyncio.CancelledError:
            self._references.expire()
            self._notes.append("Your last call was cancelled, and may have acted. Look before you repeat it.")
            raise
        except GivenUp:
            self._references.expire()
            await turn.report()
            raise
        await turn.report()
        if not (self._endpoint.was_used or result.is_error):
            self._notes.append(_OWN_BROWSER)
        stopped = any(each.weighty and each.outcome in ("refused", "denied") for each in turn.told.writes)
        return _Said(results.marked(result.content, self._references.for_agent), result.is_error or stopped)

    async def _own_tool(self, call: object) -> None:
        match call:
            case own_tools.Profiles():
                self._notes += self._profiles()
            case own_tools.UseProfile(name):
                await self._use_profile(name)
            case own_tools.AskPerson(message, reply):
                await self._ask_person(message, reply=reply)
            case own_tools.LoggedOut(reason):
                await self._logged_out(reason)

    def _profiles(self) -> list[str]:
        held, tag = self._turn and self._turn.lease.profile, self._setup.options.tag
        lines = [
            f"'{name}'"
            + (": you hold it" if name == held else ": your next call takes it" * (name == self._wanted))
            for name in dict.fromkeys(filter(None, [*self._setup.names, self._wanted]))
        ]
        return lines + [f"'{tag}': a pool, of which you get any free profile"] * bool(tag)

    async def _use_profile(self, name: str | None) -> None:
        known = (*self._setup.names, self._wanted)
        if name is not None and name not in (*known, self._setup.options.tag):
            raise InvalidInput(
                f"You may not use {results.quoted(name)}. The tool `profiles` lists what you may."
            )
        if name is None or name != self._wanted:
            await self._give_back_on_request()
        if name:
            self._wanted = name if name in known else None
            self._notes.append(f"Your browser calls now use '{name}'.")

    async def _ask_person(self, message: str, *, reply: bool) -> None:
        if any(isinstance(note, Heard) for note in self._notes):  # the answer that it has come back for
            if self._turn:
                await self._turn.report()
            return
        turn = self._turn or await self._take_turn()
        turn.ask(message, reply=reply)
        try:
            await self._wait_while(turn, lambda: turn.is_asking)
        except asyncio.CancelledError:
            turn.stop_asking()
            raise

    async def _logged_out(self, reason: str) -> None:
        if (turn := self._turn) is None:
            raise InvalidInput("You hold no profile. Open the site first, and report what it shows then.")
        await turn.report()
        try:
            await threads.call(lambda: turn.lease.logged_out(reason))
        except NeedsLogin as error:
            self._notes.append(results.of_error(error))
        await self._end_turn()

    # Taking turns

    async def _take_turn(self) -> Turn:
        options = self._setup.options
        options = options._replace(profile=self._wanted, tag=None) if self._wanted else options
        self._turn = turn = await Turn.take(
            options, calls.BeginChat(self._id, self._setup.idle_s), self._notes
        )
        self._wanted = turn.lease.profile  # also of a pool: the agent's cart is there
        self._endpoint.lead_to(turn.lease.cdp_url)
        self._watcher = asyncio.create_task(self._give_back_when_idle(turn))
        return turn

    async def _wait_while(self, turn: Turn, waits: Callable[[], bool]) -> None:
        """For what is left of the time that one call may wait. The agent is then told how things stand."""
        wait_s = self._setup.options.wait
        until_s = self._active_s + (MAX_WAIT_S if wait_s is None else min(wait_s, MAX_WAIT_S))
        await turn.peek()
        while waits() and time.monotonic() < until_s:
            await asyncio.sleep(LOOK_EVERY_S)
            await turn.peek()
        await turn.report()

    async def _give_back_on_request(self) -> None:
        if (turn := self._turn) is None:
            self._notes.append("You hold no profile.")
            return
        await self._wait_while(turn, lambda: turn.waits)
        if turn.waits:
            raise ProfileLeaseError(
                "The browser stays open, as an answer is still to come. Call again to wait."
            )
        self._notes.append(
            f"You have given '{turn.lease.profile}' back. Your next browser call takes it again."
        )
        await self._end_turn()

    async def _give_back_when_idle(self, turn: Turn) -> None:
        while True:
            await asyncio.sleep(LOOK_EVERY_S)
            async with self._one_at_a_time:
                if self._turn is not turn:
                    return
                try:
                    await self._notice_loss()
                    if self._turn and (turn.waits or self._is_idle):
                        await self._look_at_idle(turn)
                except ProfileLeaseError:
                    await self._end_lost_turn()

    @property
    def _is_idle(self) -> bool:
        return time.monotonic() - self._active_s >= self._setup.idle_s

    async def _look_at_idle(self, turn: Turn) -> None:
        await turn.peek()
        if self._is_idle and not turn.waits:
            await turn.report()
        if turn.waits:  # the agent gets its whole time to look at the answer
            self._active_s = time.monotonic()
        elif self._is_idle:
            self._notes.append(
                f"'{turn.lease.profile}' was given back after {self._setup.idle_s:g} s without a call, and others may "
                f"have used it since. {_where(turn)}"
            )
            await self._end_turn()

    async def _notice_loss(self) -> None:
        if self._turn and self._turn.is_over:
            await self._end_lost_turn()

    async def _end_lost_turn(self) -> None:
        if turn := self._turn:
            self._notes.append(f"The lease on '{turn.lease.profile}' has ended by itself. {_where(turn)}")
            await self._end_turn("LeaseLost")
        else:
            self._notes.append("The lease was lost as it began. Call again.")

    async def _end_turn(self, failure: str = "") -> list[str]:
        turn, self._turn = self._turn, None
        assert turn
        self._endpoint.lead_to(None)
        self._references.expire()
        return await turn.end(failure)


def _where(turn: Turn) -> str:
    tabs = ", ".join(map(results.quoted, turn.told.tabs))
    return (
        "Its tabs were closed."
        + f" You were at {tabs}. Open the page again, and look before you go on." * bool(tabs)
    )
