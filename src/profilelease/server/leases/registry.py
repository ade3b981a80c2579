"""This server's remote leases: beginning them, finding them, and ending those whose token is revoked."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial

import msgspec
from starlette.concurrency import run_in_threadpool

from profilelease.client import threads
from profilelease.client.local import LocalTransport
from profilelease.core.access import Token
from profilelease.core.states import Cause
from profilelease.protocol.errors import Busy, InvalidInput, ProfileLeaseError, StoreUnavailable
from profilelease.protocol.options import Acquire
from profilelease.protocol.results import Result
from profilelease.server.leases.endings import Endings, Granted, make_id
from profilelease.server.leases.remote_lease import RemoteLease
from profilelease.services import access_tokens
from profilelease.services.context import Fleet

DEFAULT_MAX_BROWSERS = 8
MAX_REQUESTS = 500  # that wait; each has a connection, and the leases need theirs
MAX_WAITING_GUARDS = 32
GUARD_TURN_S = 5.0  # even `wait=0` waits this long for one of those
CHECK_TOKENS_EVERY_S = 1.0
STOP_S = 60.0


@dataclass(eq=False)
class _Request:
    owner: Token
    asked: Acquire
    key: str | None
    asking: asyncio.Task[RemoteLease]
    askers: int = 0
    called_off: ProfileLeaseError | None = None

    def call_off(self, error: ProfileLeaseError, detail: str) -> None:
        self.called_off = error
        if not self.asking.cancel() and (lease := self.lease):
            lease.end(Cause.TASK_FAILED, detail)

    @property
    def lease(self) -> RemoteLease | None:
        asking = self.asking
        return asking.result() if asking.done() and not (asking.cancelled() or asking.exception()) else None


def _without_wait(asked: Acquire) -> Acquire:
    return asked._replace(options=asked.options._replace(wait=None))


class RemoteLeases:
    """A guard reads its settings from the environment, as the server's own fleet did."""

    def __init__(
        self, fleet: Fleet, *, max_browsers: int = DEFAULT_MAX_BROWSERS, allow_private: bool = False
    ) -> None:
        self._fleet, self._max_browsers, self._allow_private = fleet, max_browsers, allow_private
        self.live: dict[str, RemoteLease] = {}
        self.endings = Endings(fleet)
        self._requests: set[_Request] = set()  # until they fail, or their leases have ended
        self._guard_turns = asyncio.Semaphore(MAX_WAITING_GUARDS)
        self._checking: asyncio.Task[None] | None = None
        self._stopping = False

    async def begin(self, owner: Token, asked: Acquire, key: str | None) -> RemoteLease:
        """A request that comes again with its `key` gets the same lease. Cancelling gives up the place in line."""
        if given_up := [each.asking for each in self._with_key(owner, key) if each.called_off]:
            await asyncio.wait(given_up)  # its guard may have the profile, and is giving it back
        request = self._repeated(owner, asked, key) or self._new(owner, asked, key)
        request.askers += 1
        try:
            await asyncio.wait([request.asking])
        finally:
            request.askers -= 1
            if not request.askers and not request.asking.done():
                request.call_off(Busy("The request was given up. Send it again."), "")
        if request.called_off:
            raise request.called_off
        return request.asking.result()

    async def stop(self) -> None:
        """The guards would end their leases without us. This way the workers are told how."""
        self._stopping = True
        for request in list(self._requests):
            request.call_off(Busy("The server is stopping. Try again shortly."), "the server was stopped")
        if self.live:
            await asyncio.wait([lease.result for lease in self.live.values()], timeout=STOP_S)

    def _with_key(self, owner: Token, key: str | None) -> list[_Request]:
        return [each for each in self._requests if key and (each.owner, each.key) == (owner, key)]

    def _repeated(self, owner: Token, asked: Acquire, key: str | None) -> _Request | None:
        for request in self._with_key(owner, key):
            if not request.called_off:
                if _without_wait(request.asked) != _without_wait(asked):
                    raise InvalidInput(
                        "That key belongs to another request. Make a new one for each attempt."
                    )
                return request
        return None

    def _new(self, owner: Token, asked: Acquire, key: str | None) -> _Request:
        if self._stopping:
            raise Busy("The server is stopping. Try again shortly.")
        if len(self._requests) - len(self.live) >= MAX_REQUESTS:
            raise Busy(f"{MAX_REQUESTS} requests wait at this server already. Try again later.")
        asking = threads.in_turn(partial(self._ask, owner, asked), asked.options)
        request = _Request(owner, asked, key, asyncio.create_task(asking))
        self._requests.add(request)
        request.asking.add_done_callback(lambda _: self._answered(request))
        if self._checking is None or self._checking.done():
            self._checking = asyncio.create_task(self._check_tokens())
        return request

    async def _ask(self, owner: Token, asked: Acquire, wait_s: float | None) -> RemoteLease:
        async with self._turn_for_a_guard(wait_s) as left_s:
            guard = partial(
                LocalTransport,
                asked.options._replace(wait=left_s),
                ", ".join(filter(None, [asked.program, f"token {owner.name}, through serve"])),
                outsider=True,
                public_only=not self._allow_private,
                scope=msgspec.to_builtins(owner.scope),
                max_browsers=self._max_browsers,
            )
            try:
                transport = await threads.call(guard, undo=lambda started, _: started.close())
            except OSError as error:
                raise StoreUnavailable(f"No guard could be started: {error}.") from None
            local = await threads.call(
                transport.begin,
                interrupt=transport.hang_up,
                undo=lambda *_: transport.end(Cause.TASK_FAILED, "the worker left before it had the lease"),
            )
        granted = Granted(local.profile, local.token, local.task if local.doubt else None)
        lease_id = make_id(self._fleet, granted)
        self.live[lease_id] = RemoteLease(lease_id, owner, transport)
        return self.live[lease_id]

    @contextlib.asynccontextmanager
    async def _turn_for_a_guard(self, wait_s: float | None) -> AsyncIterator[float | None]:
        """Yields what is left of `wait_s`."""
        loop = asyncio.get_running_loop()
        began_s = loop.time()
        try:
            async with asyncio.timeout(None if wait_s is None else max(wait_s, GUARD_TURN_S)):
                await self._guard_turns.acquire()
        except TimeoutError:
            raise Busy("Too many wait at this server. Wait in line with wait=SECONDS.") from None
        try:
            yield None if wait_s is None else max(wait_s - (loop.time() - began_s), 0)
        finally:
            self._guard_turns.release()

    def _answered(self, request: _Request) -> None:
        def ended(result: asyncio.Task[Result]) -> None:
            assert lease
            self._requests.remove(request)
            del self.live[lease.id]
            if not result.cancelled():
                self.endings.remember(lease.id, result.result())

        if lease := request.lease:
            lease.result.add_done_callback(ended)
        else:
            self._requests.remove(request)

    async def _check_tokens(self) -> None:
        """In the store, since a token may be revoked on any host."""
        while self._requests:
            await asyncio.sleep(CHECK_TOKENS_EVERY_S)
            requests = list(self._requests)  # a later one may have a token that is newer than the reading
            with contextlib.suppress(StoreUnavailable):  # an outage soon shuts the leases' gates anyway
                valid = await run_in_threadpool(access_tokens.current, self._fleet)
                for request in requests:
                    if request.owner not in valid and not request.called_off:
                        revoked = InvalidInput("The access token was revoked. Ask for a new one.")
                        request.call_off(revoked, "its access token was revoked")
