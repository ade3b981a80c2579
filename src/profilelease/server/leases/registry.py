"""This server's remote leases: beginning them, finding them, and ending those whose token is revoked."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import msgspec
from starlette.concurrency import run_in_threadpool

from profilelease.client import threads
from profilelease.client.local import LocalTransport
from profilelease.core.access import Token
from profilelease.core.states import Cause
from profilelease.host.clock import uptime_s
from profilelease.protocol.errors import Busy, InvalidInput, ProfileLeaseError, StoreUnavailable
from profilelease.protocol.options import Acquire, LeaseOptions
from profilelease.protocol.results import Result
from profilelease.server.leases.answers import Stopping
from profilelease.server.leases.endings import Endings, Granted, make_id
from profilelease.server.leases.remote_lease import RemoteLease
from profilelease.services import access_tokens
from profilelease.services.context import Fleet
from profilelease.services.leasing.waiting import seems_free

DEFAULT_MAX_BROWSERS = 8
MAX_REQUESTS = 500  # that wait; each has a connection, and the leases need theirs
MAX_HASTY_REQUESTS = 100  # beyond those, which are served only if they need not wait
MAX_WAITING_GUARDS, MAX_SINGLE_TRIES = 32, 8
MAX_LOOK_EVERY_S = 10
CHECK_TOKENS_EVERY_S = 1.0
DEFAULT_DRAIN_S = 60.0
STOP_S = 50.0  # after the drain, for the decisions
_LOOK_S = 0.1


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
        self,
        fleet: Fleet,
        *,
        max_browsers: int = DEFAULT_MAX_BROWSERS,
        allow_private: bool = False,
        name: str = "",
    ) -> None:
        self.name = name
        self._fleet, self._max_browsers, self._allow_private = fleet, max_browsers, allow_private
        self.live: dict[str, RemoteLease] = {}
        self.endings = Endings(fleet)
        self._requests: set[_Request] = set()  # until they fail, or their leases have ended
        self._queue = threads.Queue(MAX_WAITING_GUARDS, MAX_SINGLE_TRIES)
        self._checking: asyncio.Task[None] | None = None
        self.stopping = False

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

    async def drain(self, within_s: float, hurried: Callable[[], bool]) -> None:
        """Grant no more, and give the running tasks that long to finish. Whatever is left then is ended as failed.

        A task that has filled its cart can avoid a review only by paying, so it may for the first half of that time.
        """
        self.stopping, deadline_s = True, uptime_s() + within_s
        for request in list(self._requests):
            if not (request.lease or request.called_off):
                request.call_off(Stopping(self.name), "")
        await asyncio.gather(*(lease.drain(within_s / 2) for lease in self.live.values()))
        while self._requests and uptime_s() < deadline_s and not hurried():
            await asyncio.sleep(_LOOK_S)
        for (
            lease
        ) in self.live.values():  # the guards would do so without us, but nobody would tell the workers
            lease.end(Cause.TASK_FAILED, "the server was stopped")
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
        if self.stopping:
            raise Stopping(self.name)
        if (waiting := len(self._requests) - len(self.live)) >= MAX_REQUESTS + MAX_HASTY_REQUESTS:
            raise Busy(f"{waiting} requests wait at this server already. Try again later.")
        options = asked.options._replace(wait=0) if waiting >= MAX_REQUESTS else asked.options
        ask, until_try = partial(self._ask, owner, asked), partial(self._until_try, options)
        asking = threads.in_turn(
            lambda wait_s: self._queue.in_turn(ask, wait_s, until_try), options, until_try
        )
        request = _Request(owner, asked, key, asyncio.create_task(asking))
        self._requests.add(request)
        request.asking.add_done_callback(lambda _: self._answered(request))
        if self._checking is None or self._checking.done():
            self._checking = asyncio.create_task(self._check_tokens())
        return request

    async def _ask(self, owner: Token, asked: Acquire, wait_s: float | None) -> RemoteLease:
        guard = partial(
            LocalTransport,
            asked.options._replace(wait=wait_s),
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
        lease_id = make_id(self._fleet, granted, self.name)
        self.live[lease_id] = RemoteLease(lease_id, owner, transport)
        return self.live[lease_id]

    async def _until_try(self, wanted: LeaseOptions, tries: int) -> None:
        """For a request that has no place in the store's line, since those are all taken, maybe for hours."""
        give_up_s = uptime_s() + threads.TRY_EVERY_S
        while tries and uptime_s() < give_up_s:
            await asyncio.sleep(min(tries, MAX_LOOK_EVERY_S))
            with contextlib.suppress(StoreUnavailable):
                has_room = len(self.live) < self._max_browsers
                if has_room and await run_in_threadpool(seems_free, self._fleet.store, wanted):
                    return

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
