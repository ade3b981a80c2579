"""`acquire` and `Lease` for asyncio. The errors and `Checkpoint` are those of `profilelease`."""

import contextlib
from collections.abc import AsyncIterator
from typing import Literal

from profilelease.client import lease as blocking
from profilelease.client import local_queue, threads
from profilelease.client.acquisition import start
from profilelease.client.base_acquisition import BaseAcquisition
from profilelease.client.lease import AsyncLease as Lease

__all__ = ["Lease", "acquire", "current"]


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
