"""`Lease`, which a worker holds, and beside it the same for asyncio."""

import contextlib
import json
import math
import os
import socket
import threading
import time
import unicodedata
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

from profilelease.core import hints
from profilelease.host.sockets import connect_locally
from profilelease.protocol import calls, wire
from profilelease.protocol.calls import Call, R
from profilelease.protocol.errors import InvalidInput, LeaseLost, ProfileLeaseError
from profilelease.protocol.names import MAX_TEXT_CHARS
from profilelease.protocol.results import Answer, Checkpoint, Denial, Doubt, Grant, Summary
from profilelease.protocol.wire import Message

if TYPE_CHECKING:
    import logging

LaunchOptions = Callable[[], dict[str, Any]]

GUARD_VARIABLE = "PROFILELEASE_GUARD"
MAX_MARKS_AT_ONCE = 16
ADDRESSES = ("cdp_url", "debugger_address", "executable_path", "user_data_dir", "proxy_url")
_STOP_EVERY_S = 0.1
_MARK_MARGIN_S = 30.0  # for cookies and open writes, on top of waiting for the store


def log() -> "logging.Logger":
    import logging  # slow to load, so a worker starts its guard first

    return logging.getLogger("profilelease")


class LeaseDetails:
    """What was granted, and the ways to reach the browser."""

    cdp_url: str
    debugger_address: str
    executable_path: str
    user_data_dir: str
    proxy_url: str

    def __init__(self, told: Grant, launch_options: LaunchOptions | None) -> None:
        self.profile: str = told.profile
        self.token: int = told.token
        self._take_on(told)
        self.doubt: Doubt | None = told.doubt
        self._launch_options = launch_options
        vars(self).update({name: address for name in ADDRESSES if (address := getattr(told, name))})

    if not TYPE_CHECKING:  # a misspelled name must stay an error there

        def __getattr__(self, name):
            if name in ADDRESSES:
                raise InvalidInput(
                    f"This lease's browser runs on a server, so it has no {name} here. Use lease.cdp_url, as in "
                    "playwright.chromium.connect_over_cdp(lease.cdp_url).contexts[0]."
                )
            return super().__getattribute__(name)

    def _take_on(self, told: Summary | Grant) -> None:
        self.task: str | None = told.task
        self.attempt: int = told.attempt
        self.resume: Checkpoint | None = told.resume

    @property
    def playwright_options(self) -> dict[str, Any]:
        """For `launch_persistent_context(**lease.playwright_options)`."""
        if self._launch_options:
            return self._launch_options()
        return {
            "user_data_dir": self.user_data_dir,
            "executable_path": self.executable_path,
            "proxy": {"server": self.proxy_url},
        }

    def __repr__(self) -> str:
        return f"<Lease on {self.profile!r}, task {self.task!r}, token {self.token}>"


class Lease(LeaseDetails):
    """One profile, for one task at a time. Its methods may be called from any thread or forked child."""

    def __init__(
        self,
        granted: Grant,
        explain_loss: Callable[[str], str] | None = None,
        launch_options: LaunchOptions | None = None,
    ) -> None:
        super().__init__(granted, launch_options)
        self._granted = granted
        self._control = granted.control
        self._patience_s = granted.patience_s + _MARK_MARGIN_S
        self._explain_loss = explain_loss
        self._turns: dict[int, threading.Semaphore] = {}  # by process, as a fork copies a held one

    def checkpoint(self, name: str, data: Any = None) -> None:
        """All before this is finished, and continuing from here is safe. `data` is JSON, up to 1 MB."""
        self._call(calls.Checkpoint(name, data))

    @contextlib.contextmanager
    def step(self, name: str, *, sensitive: bool = False, repeatable: bool = False) -> Iterator[None]:
        """A named part of the task, on disk before its body runs.

        A sensitive step never starts twice. What a repeatable one sends may be sent again.
        """
        self._begin_step(name, sensitive, repeatable)
        try:
            yield
        except BaseException as error:
            self._end_step(name, error)
            raise
        self._end_step(name, None)

    def once(
        self,
        name: str,
        action: Callable[[], object],
        *,
        check: Callable[[], bool],
        prepare: Callable[[], object] | None = None,
        within: float = 10,
    ) -> None:
        """Do `action` exactly once for this task, in a sensitive step, however often the task is delivered.

        `check` looks at the site, and says whether the effect is there. It is asked for up to `within` seconds
        after the action, and before it in a later attempt. `prepare` may run again.
        """
        from profilelease.client import once

        once.blocking(self, name, action, check, prepare, within)

    def ask(self, message: str, *, reply: bool = False, within: float = 600) -> Answer:
        """Wait for a person. With `reply` they type a line of text, and otherwise they get the task's own tab.

        Raises `NoAnswer` if they decline, or if nobody has answered `within` that many seconds.
        """
        if isinstance(message, str):  # the guard cuts it too, but takes no call of any size
            message = message[:MAX_TEXT_CHARS]
        try:
            return self._call(calls.Ask(message, reply, within))
        except ProfileLeaseError:
            raise
        except BaseException:  # such as Ctrl-C
            self._stop_asking()
            raise

    def finished(self, name: str) -> bool:
        """Did this task finish that step? Starting over forgets those that are not sensitive."""
        return unicodedata.normalize("NFC", name) in self._call(calls.GetLease(name)).finished

    def resolve(self, went_through: bool, note: str = "") -> None:
        """Settle `doubt` by what the site shows. If the step went through, it counts as finished."""
        self._call(calls.Resolve(went_through, note))
        self.doubt = None

    def flag(self, reason: str) -> None:
        """Send the profile to review when the lease ends."""
        self._call(calls.Flag(reason))

    def logged_out(self, reason: str) -> NoReturn:
        """Take the profile out of use until it is logged in again. Raises `NeedsLogin`: the task is not done."""
        self._call(calls.LoggedOut(reason))
        raise AssertionError("the guard answers with NeedsLogin")

    def rest(self, seconds: float, reason: str) -> None:
        """The site said "slow down": after this lease, the profile gets no task until that time has passed."""
        self._call(calls.Rest(seconds, reason))

    def next_task(self, task: str | None) -> None:
        """Record the present task as done and begin `task`, in one commit. The browser stays as it is.

        If `task` is refused, as `acquire` would refuse it, or is `None`, the lease goes on with no task.
        """
        try:
            self._take_on(self._call(calls.NextTask(task)))
        except LeaseLost:
            raise
        except ProfileLeaseError:
            with contextlib.suppress(ProfileLeaseError):  # the present task may be over all the same
                self._take_on(self._call(calls.GetLease()))
            raise

    def denials(self) -> list[Denial]:
        """This task's writes that waited for approval and never left, each with who denied it and why."""
        return list(self._call(calls.Denials()).denials)

    def check(self) -> None:
        """Raise `LeaseLost` if the lease is over."""
        self._call(calls.GetLease())

    def _stop_asking(self) -> None:
        with contextlib.suppress(ProfileLeaseError):  # the lease is over, and its question with it
            self._call(calls.StopAsking())

    def _begin_step(self, name: str, sensitive: bool, repeatable: bool) -> None:
        self._call(calls.BeginStep(name, bool(sensitive), bool(repeatable)))

    def _end_step(self, name: str, error: BaseException | None) -> None:
        try:
            self._call(calls.EndStep(name, ok=error is None))
        except ProfileLeaseError:
            if error is None:  # else it is unfinished either way, and that error matters more
                raise

    def _call(self, call: Call[R]) -> R:
        # A mark's patience begins with its turn, so that a crowd of them is never taken for a lost guard.
        with self._turns.setdefault(os.getpid(), threading.Semaphore(MAX_MARKS_AT_ONCE)):
            reply = send(self._control, call, self._patience_s)
        if reply is None:
            rest = self._explain_loss(call.method) if self._explain_loss else hints.see(self.profile)
            raise LeaseLost(
                f"The lease on '{self.profile}' is over. {rest}", profile=self.profile, task=self.task
            )
        for warning in reply.get("warnings", ()):
            log().warning("%s", warning)
        return call.load_reply(reply)

    def _ask(self, call: Call[R], timeout_s: float | None) -> R | None:
        """One of our own calls. None if the guard is gone or ending."""
        reply = send(self._control, call, timeout_s)
        return None if reply is None else call.load_reply(reply)


class AsyncLease(LeaseDetails):
    """`profilelease.aio.Lease`. A call that is cancelled still runs to its end first."""

    def __init__(self, lease: Lease) -> None:
        from profilelease.client import threads  # a blocking worker need not load asyncio

        super().__init__(lease._granted, lease._launch_options)
        self._lease, self._in_thread, self._leaving = lease, threads.call, threads.leaving

    async def checkpoint(self, name: str, data: Any = None) -> None:
        """All before this is finished, and continuing from here is safe. `data` is JSON, up to 1 MB."""
        await self._in_thread(lambda: self._lease.checkpoint(name, data))

    @contextlib.asynccontextmanager
    async def step(
        self, name: str, *, sensitive: bool = False, repeatable: bool = False
    ) -> AsyncIterator[None]:
        """A named part of the task, on disk before its body runs.

        A sensitive step never starts twice. What a repeatable one sends may be sent again.
        """
        lease = self._lease
        await self._in_thread(
            lambda: lease._begin_step(name, sensitive, repeatable),
            undo=lambda _, error: lease._end_step(name, error),
        )
        async with self._leaving(lambda error: lease._end_step(name, error)):
            yield

    async def once(
        self,
        name: str,
        action: Callable[[], object],
        *,
        check: Callable[[], Awaitable[bool] | bool],
        prepare: Callable[[], object] | None = None,
        within: float = 10,
    ) -> None:
        """Do `action` exactly once for this task, in a sensitive step, however often the task is delivered.

        `check` looks at the site, and says whether the effect is there. It is asked for up to `within` seconds
        after the action, and before it in a later attempt. `prepare` may run again. What they return is awaited.
        """
        import asyncio

        from profilelease.client import once

        runner = once.Runner(self._in_thread, once.awaited, asyncio.sleep)
        try:
            await once.once(self._lease, runner, name, action, check, prepare, within)
        finally:
            self.doubt = self._lease.doubt

    async def ask(self, message: str, *, reply: bool = False, within: float = 600) -> Answer:
        """Wait for a person. With `reply` they type a line of text, and otherwise they get the task's own tab.

        Raises `NoAnswer` if they decline, or if nobody has answered `within` that many seconds.
        A cancellation withdraws the question.
        """
        lease, over = self._lease, threading.Event()

        def wait() -> Answer:
            try:
                return lease.ask(message, reply=reply, within=within)
            finally:
                over.set()

        def withdraw() -> None:
            while not over.wait(_STOP_EVERY_S):  # again and again, since it may overtake the question
                lease._stop_asking()

        return await self._in_thread(wait, interrupt=lambda: threading.Thread(target=withdraw).start())

    async def finished(self, name: str) -> bool:
        """Did this task, in any attempt, finish that step?"""
        return await self._in_thread(lambda: self._lease.finished(name))

    async def resolve(self, went_through: bool, note: str = "") -> None:
        """Settle `doubt` by what the site shows. If the step went through, it counts as finished."""
        try:
            await self._in_thread(lambda: self._lease.resolve(went_through, note))
        finally:
            self.doubt = self._lease.doubt

    async def flag(self, reason: str) -> None:
        """Send the profile to review when the lease ends."""
        await self._in_thread(lambda: self._lease.flag(reason))

    async def logged_out(self, reason: str) -> NoReturn:
        """Take the profile out of use until it is logged in again. Raises `NeedsLogin`: the task is not done."""
        await self._in_thread(lambda: self._lease.logged_out(reason))
        raise AssertionError("the guard answers with NeedsLogin")

    async def rest(self, seconds: float, reason: str) -> None:
        """The site said "slow down": after this lease, the profile gets no task until that time has passed."""
        await self._in_thread(lambda: self._lease.rest(seconds, reason))

    async def next_task(self, task: str | None) -> None:
        """Record the present task as done and begin `task`, in one commit. The browser stays as it is.

        If `task` is refused, as `acquire` would refuse it, or is `None`, the lease goes on with no task.
        """
        lease = self._lease
        try:
            await self._in_thread(lambda: lease.next_task(task))
        finally:
            self.task, self.attempt, self.resume = lease.task, lease.attempt, lease.resume

    async def denials(self) -> list[Denial]:
        """This task's writes that waited for approval and never left, each with who denied it and why."""
        return await self._in_thread(self._lease.denials)

    async def check(self) -> None:
        """Raise `LeaseLost` if the lease is over."""
        await self._in_thread(self._lease.check)


def send(control: str, call: Call[Any], timeout_s: float | None) -> Message | None:
    """The guard's reply as it came, with its warnings. None if the guard is gone or ending."""
    if control.startswith("http"):
        from profilelease.client import http

        return http.send(control, call, timeout_s or _MARK_MARGIN_S)
    address, secret = control.rsplit(" ", 1)
    line = wire.encode_request({"secret": secret, "method": call.method, "params": call.params()})
    with contextlib.suppress(OSError), connect_locally(address, _MARK_MARGIN_S) as connection:
        connection.sendall(line)
        return receive(connection, timeout_s and timeout_s + call.waits_s)
    return None


def receive(connection: socket.socket, silence_s: float | None, total_s: float = math.inf) -> Message | None:
    """The next message. None if the other side has gone, says nothing for `silence_s`, or takes `total_s`."""
    connection.settimeout(silence_s)
    line, deadline_s = b"", time.monotonic() + total_s
    with contextlib.suppress(OSError):
        while len(line) <= wire.MAX_LINE_BYTES and (come := connection.recv(1 << 20, socket.MSG_PEEK)):
            # Up to the line's end only: a reader that was frozen may find the next message behind it.
            line = (line + connection.recv(come.find(b"\n") + 1 or len(come))).lstrip()
            if b"\n" in line:
                return wire.raise_if_failed(json.loads(line))
            if time.monotonic() > deadline_s and not line:
                break
    return None


def current() -> Lease:
    """The lease of a process that was started by `profilelease run`."""
    control = os.environ.get(GUARD_VARIABLE, "")
    if " " not in control and not control.startswith("http"):
        raise InvalidInput("This process has no lease. Start it with: profilelease run NAME -- COMMAND")
    granted = send(control, calls.Describe(), _MARK_MARGIN_S)
    if granted is None:
        name = os.environ.get("PROFILELEASE_PROFILE", "NAME")
        raise LeaseLost(f"The lease on '{name}' is over. {hints.see(name)}", profile=name)
    return Lease(wire.load(Grant, granted, reply=True))
