"""`acquire` and `Lease` for asyncio. The errors and `Checkpoint` are those of `profilelease`."""

import contextlib
from collections.abc import AsyncIterator

from profilelease.client import lease as blocking
from profilelease.client import threads
from profilelease.client.api import start, takes
from profilelease.client.lease import AsyncLease as Lease
from profilelease.client.transport import Transport
from profilelease.protocol.options import LeaseOptions

__all__ = ["Lease", "acquire", "current"]


@takes(LeaseOptions)
@contextlib.asynccontextmanager
async def acquire(options: LeaseOptions) -> AsyncIterator[Lease]:
    """`profilelease.acquire`, for `async with`.

    A cancellation during the wait gives up the place in line. Inside the block it is an unclean ending, like
    any exception, and is raised once the recovery has its decision.
    """

    async def ask(wait_s: float | None) -> tuple[Transport, blocking.Lease]:
        transport = await threads.call(
            lambda: start(options._replace(wait=wait_s)), undo=lambda started, _: started.close()
        )
        return transport, await threads.call(
            transport.begin, interrupt=transport.hang_up, undo=lambda _, error: transport.leave(error)
        )

    transport, lease = await threads.in_turn(ask, options)
    async with threads.leaving(transport.leave):
        yield Lease(lease)


async def current() -> Lease:
    """The lease of a process that was started by `profilelease run`."""
    return Lease(await threads.call(blocking.current))
