"""`acquire` and `Lease` for asyncio. The errors and `Checkpoint` are those of `profilelease`."""

import asyncio
import contextlib
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Literal, NoReturn

from profilelease.client import lease as blocking
from profilelease.client import local_queue, once, threads
from profilelease.client.acquisition import start
from profilelease.client.base_acquisition import BaseAcquisition
from profilelease.protocol.results import Denial

__all__ = ["Lease", "acquire", "current"]


class Lease(blocking.LeaseDetails):
    """One profile, for one task at a time. A call that is cancelled still runs to its end first."""

    def __init__(self, lease: blocking.Lease) -> None:
        super().__init__(lease._granted)
        self._lease = lease

    async def checkpoint(self, name: str, data: Any = None) -> None:
        """All before this is finished, and continuing from here is safe. `data` is JSON, up to 1 MB."""
        await threads.call(lambda: self._lease.checkpoint(name, data))

    @contextlib.asynccontextmanager
    async def step(
        self, name: str, *, sensitive: bool = False, repeatable: bool = False
    ) -> AsyncIterator[None]:
        """A named part of the task, on disk before its body runs.

        A sensitive step never starts twice. What a repeatable one sends may be sent again.
        """
        lease = self._lease
        await threads.call(
            lambda: lease._begin_step(name, sensitive, repeatable),
            undo=lambda _, error: lease._end_step(name, error),
        )
        async with threads.leaving(lambda error: lease._end_step(name, error)):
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

        async def work(function: once.Work) -> Any:
            return await result if inspect.isawaitable(result := function()) else result

        runner = once.Runner(threads.call, work, asyncio.sleep)
        try:
            await once.once(self._lease, runner, name, action, check, prepare, within)
        finally:
            self.doubt = self._lease.doubt

    async def finished(self, name: str) -> bool:
        """Did this task, in any attempt, finish that step?"""
        return await threads.call(lambda: self._lease.finished(name))

    async def resolve(self, went_through: bool, note: str = "") -> None:
        """Settle `doubt` by what the site shows. If the step went through, it counts as finished."""
        try:
            await threads.call(lambda: self._lease.resolve(went_through, note))
        finally:
            self.doubt = self._lease.doubt

    async def flag(self, reason: str) -> None:
        """Send the profile to review when the lease ends."""
        await threads.call(lambda: self._lease.flag(reason))

    async def logged_out(self, reason: str) -> NoReturn:
        """Take the profile out of use until it is logged in again. Raises `NeedsLogin`: the task is not done."""
        await threads.call(lambda: self._lease.logged_out(reason))
        raise AssertionError("the guard answers with NeedsLogin")

    async def rest(self, seconds: float, reason: str) -> None:
        """The site said "slow down": after this lease, the profile gets no task until that time has passed."""
        await threads.call(lambda: self._lease.rest(seconds, reason))

    async def next_task(self, task: str | None) -> None:
        """Record the present task as done and begin `task`, in one commit. The browser stays as it is.

        If `task` is refused, as `acquire` would refuse it, or is `None`, the lease goes on with no task.
        """
        lease = self._lease
        try:
            await threads.call(lambda: lease.next_task(task))
        finally:
            self.task, self.attempt, self.resume = lease.task, lease.attempt, lease.resume

    async def denials(self) -> list[Denial]:
        """This task's writes that waited for approval and never left, each with who denied it and why."""
        return await threads.call(self._lease.denials)

    async def check(self) -> None:
        """Raise `LeaseLost` if the lease is over."""
        await threads.call(self._lease.check)


@contextlib.asynccontextmanager
async def acquire(
    profile: str | None = None,
    *,
    tag: str | None = None,
    task: str | None = None,
    wait: float | None = 0,
    ttl: float = 30,
    grace: float = 15,
    max_runtime: float | None = 3600,
    resume_within: float = 900,
    repeatable: bool = False,
    headless: bool = True,
    read_only: bool = False,
    verify_after: float | None = None,
    approve: Literal["sensitive", "all"] | None = None,
    approve_within: float = 300,
) -> AsyncIterator[Lease]:
    """`profilelease.acquire`, for `async with`.

    A cancellation during the wait gives up the place in line. Inside the block it is an unclean ending, like
    any exception, and is raised once the recovery has its decision.
    """

    async def ask(wait_s: float | None) -> tuple[BaseAcquisition, blocking.Lease]:
        acquisition = await threads.call(
            lambda: start(
                profile=profile,
                tag=tag,
                task=task,
                wait=wait_s,
                ttl=ttl,
                grace=grace,
                max_runtime=max_runtime,
                resume_within=resume_within,
                repeatable=bool(repeatable),
                headless=bool(headless),
                read_only=bool(read_only),
                verify_after=verify_after,
                approve=approve,
                approve_within=approve_within,
            ),
            undo=lambda started, _: started.close(),
        )
        return acquisition, await threads.call(
            acquisition.begin,
            interrupt=acquisition.hang_up,
            undo=lambda _, error: acquisition.leave(error),
        )

    acquisition, lease = await local_queue.in_turn(ask, repr((profile, tag)), wait, has_task=task is not None)
    async with threads.leaving(acquisition.leave):
        yield Lease(lease)


async def current() -> Lease:
    """The lease of a process that was started by `profilelease run`."""
    return Lease(await threads.call(blocking.current))
