"""One lease that this server holds for a worker elsewhere."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Coroutine, Iterator
from functools import partial
from typing import Any

import msgspec

from profilelease.client import threads
from profilelease.client.lease import send
from profilelease.client.transport import Transport
from profilelease.core.access import Token
from profilelease.core.states import Cause
from profilelease.core.terms import Terms
from profilelease.host.clock import uptime_s
from profilelease.protocol import calls, wire
from profilelease.protocol.errors import Busy, InvalidInput, ProfileLeaseError
from profilelease.protocol.results import Result, Summary
from profilelease.protocol.wire import Message

MAX_MARKS_AT_ONCE = 32
MAX_MARKS_WAITING = 128
MAX_CALLERS = 1024
MAX_SIGN_EVERY_S = 5.0  # well within the time that proxies leave a quiet connection open
_REPORT_S = 10.0
MAX_KEYS = 4096
MAX_KEPT_BYTES = 8 << 20
_FORGOTTEN = InvalidInput(
    "That mark was made, but its reply is no longer kept. Ask getLease where the task stands."
)


class Presence:
    """Whether a process on another machine is still there, as far as its connections show.

    Silence means that it is frozen or cut off. Closed connections mean that it is dead, or will reconnect.
    """

    def __init__(self) -> None:
        self._heard_s = uptime_s()
        self._connections = self._awaiting_us = 0
        self.left_s: float | None = None  # when its last connection closed

    @property
    def heard_s(self) -> float:
        return uptime_s() if self._awaiting_us else self._heard_s

    def hear(self) -> None:
        self._heard_s = uptime_s()
        if self.left_s is not None:
            self.left_s = self._heard_s

    def connect(self) -> None:
        self._connections += 1
        self._heard_s, self.left_s = uptime_s(), None

    def disconnect(self, *, expected: bool = False) -> None:
        """`expected`: we ended the connection, by answering its request."""
        self._connections -= 1
        if not (self._connections or expected):
            self.left_s = uptime_s()

    @contextlib.contextmanager
    def awaiting_us(self) -> Iterator[None]:
        """It cannot be asked for a sign of life meanwhile, so its silence does not count."""
        self._awaiting_us += 1
        try:
            yield
        finally:
            self._awaiting_us -= 1
            self._heard_s = uptime_s()


class Replies:
    """Kept so that a mark which is sent again after a lost reply is not made twice."""

    def __init__(self) -> None:
        self._by_key: dict[str, asyncio.Task[Message] | None] = {}
        self._sizes: dict[str, int] = {}  # of those that are kept, oldest first
        self._kept_bytes = 0

    async def once(self, key: str, make: Callable[[], Coroutine[Any, Any, Message]]) -> Message:
        """`make` runs to its end even if whoever asked has gone."""
        if key not in self._by_key:
            self._by_key[key] = asyncio.create_task(self._keep(key, make()))
        making = self._by_key[key]
        return await asyncio.shield(making) if making else wire.failure(_FORGOTTEN)

    async def _keep(self, key: str, making: Coroutine[Any, Any, Message]) -> Message:
        reply = await making
        while self._sizes and (self._kept_bytes > MAX_KEPT_BYTES or len(self._sizes) >= MAX_KEYS // 2):
            oldest = next(iter(self._sizes))
            self._kept_bytes -= self._sizes.pop(oldest)
            self._by_key[oldest] = None
        if len(self._by_key) > MAX_KEYS:
            del self._by_key[next(each for each, kept in self._by_key.items() if kept is None)]
        self._sizes[key] = len(msgspec.json.encode(reply))
        self._kept_bytes += self._sizes[key]
        return reply


class RemoteLease:
    """Its guard renews it only while we report that the worker is heard from, so a silent one is fenced."""

    def __init__(self, lease_id: str, owner: Token, transport: Transport) -> None:
        self.id, self.owner = lease_id, owner
        self.local = transport.lease
        self.terms = Terms(ttl_s=transport.options.ttl, grace_s=transport.options.grace)
        self.sign_every_s = min(self.terms.beat_s / 2, MAX_SIGN_EVERY_S)
        self.connections = Presence()  # of its CDP clients
        self.began_by_connection = False
        self.uploading = asyncio.Lock()
        self._heartbeats: Presence | None = None
        self._callers: dict[str, Presence] = {}  # the processes that have begun repeatable steps
        self._transport = transport
        self._loop = asyncio.get_running_loop()
        self._ending: asyncio.Future[tuple[Cause | None, str]] = self._loop.create_future()
        self._news = asyncio.Event()
        self._replies, self._turns, self._marks = Replies(), asyncio.Semaphore(MAX_MARKS_AT_ONCE), 0
        self.result = asyncio.create_task(self._hold())

    @property
    def worker(self) -> Presence:
        """One that sends heartbeats is judged by those alone: its tool's driver answers while it is frozen."""
        return self._heartbeats or self.connections

    @property
    def ending(self) -> bool:
        return self._ending.done()

    def grant(self, origin: str, now: Message | None = None) -> Message:
        """Nothing of the guard's own addresses, or of this host's files."""
        known, url = wire.dump(self.local._granted) | (now or {}), f"{origin}/api/v1/leases/{self.id}"
        return {name: known[name] for name in Summary._fields} | {
            "patience_s": self.terms.ttl_s + self.terms.grace_s,
            "url": url,
            "cdp_url": f"ws{url.removeprefix('http')}/cdp",
        }

    def end(self, cause: Cause | None, detail: str = "") -> None:
        """Without a cause, the task is done. The first call decides, and `result` says how it really ended."""
        if not self.ending:
            self._ending.set_result((cause, detail))
            self._news.set()

    async def drain(self, steps_s: float) -> None:
        with contextlib.suppress(ProfileLeaseError):
            await self._ask(calls.Drain(steps_s), _REPORT_S)

    async def heartbeat(self, caller: str | None, hung_up: asyncio.Future[None]) -> None:
        """The request is kept open for a while, so that its sender's death shows at once."""
        if caller is None:
            presence = self._heartbeats = self._heartbeats or Presence()
        else:
            presence = self._caller(caller)
        presence.connect()
        self._news.set()
        try:
            ends: list[asyncio.Future[Any]] = [self.result, hung_up]
            await asyncio.wait(ends, timeout=self.sign_every_s, return_when=asyncio.FIRST_COMPLETED)
        finally:
            presence.disconnect(expected=not hung_up.done())
            self._news.set()

    async def mark(self, method: str, params: object, key: str | None, caller: str | None = None) -> Message:
        """The guard's reply or its failure. `over` is set if it gave none, as the lease has ended."""
        self.connections.hear()
        if caller:
            self._caller(caller).hear()
        if self._marks >= MAX_MARKS_WAITING:
            raise Busy(f"{MAX_MARKS_WAITING} marks wait for the guard already. Wait for their answers.")
        call = calls.RemoteMark(method, params, caller)
        return await self._replies.once(key or os.urandom(16).hex(), partial(self.ask_in_turn, call))

    async def ask_in_turn(self, call: calls.Call[Any]) -> Message:
        self._marks += 1
        try:
            async with self._turns:
                reply = None if self.ending else await self._ask(call, self.local._patience_s)
        except ProfileLeaseError as error:
            return wire.failure(error)
        finally:
            self._marks -= 1
        if reply is None:
            self.end(Cause.TASK_FAILED, "LeaseLost")
        return {"over": True} if reply is None else reply

    def _caller(self, caller: str) -> Presence:
        if caller not in self._callers and len(self._callers) >= MAX_CALLERS:
            del self._callers[min(self._callers, key=lambda each: self._callers[each].heard_s)]
        return self._callers.setdefault(caller, Presence())

    async def _ask(self, call: calls.Call[Any], timeout_s: float) -> Message | None:
        return await threads.call(lambda: send(self.local._control, call, timeout_s))

    async def _hold(self) -> Result:
        guard = self._transport.ending_fd  # it speaks only when the lease ends
        self._loop.add_reader(guard, self.end, Cause.TASK_FAILED, "LeaseLost")
        reporting = asyncio.create_task(self._report_presence())
        try:
            cause, detail = await self._ending
        finally:
            self._loop.remove_reader(guard)
            reporting.cancel()
        return await threads.call(lambda: self._transport.end(cause, detail))

    async def _report_presence(self) -> None:
        reported = None
        while True:
            self._news.clear()
            if (left_s := self.worker.left_s) is not None and uptime_s() - left_s >= self.terms.grace_s:
                return self.end(Cause.WORKER_CRASHED, "it disconnected, and did not come back")
            report = calls.Presence(self.worker.heard_s, self._absent_callers())
            if report != reported and await self._ask(report, _REPORT_S) is not None:
                reported = report
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(self.sign_every_s, 1.0)):
                    await self._news.wait()

    def _absent_callers(self) -> tuple[str, ...]:
        since_s = uptime_s() - self.terms.ttl_s
        return tuple(name for name, each in self._callers.items() if each.left_s or each.heard_s < since_s)
