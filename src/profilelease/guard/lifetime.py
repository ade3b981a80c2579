"""How far a lease is from its end, and the background work whose failure ends it."""

import asyncio
import enum
import logging
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from profilelease.core.recovery.incidents import Ending
from profilelease.core.states import Cause
from profilelease.protocol.errors import ProfileLeaseError

T = TypeVar("T")

_log = logging.getLogger(__name__)
_running: set[asyncio.Task[Any]] = set()


class Stage(enum.Enum):
    WORKING = enum.auto()
    ENDING = enum.auto()  # no browser starts and no task begins, but what is under way is still recorded
    ENDED = enum.auto()  # the lease is being released or recovered, and its parts commit nothing more


class Lifetime:
    """The first reason to end the lease is the one that counts.

    It is also the group of the guard's duties. It is no `asyncio.TaskGroup`, which would cancel them all when one
    fails: cookies must be saved and answers recorded until the browser has closed.
    """

    def __init__(self, shut_gate: Callable[[], None], browser_runs: Callable[[], bool]) -> None:
        self.stage = Stage.WORKING
        self.fault = ""  # how a duty has failed. After that, no task is recorded as done.
        self._shut_gate, self._browser_runs = shut_gate, browser_runs
        self._ending: asyncio.Future[Ending | None] = asyncio.get_running_loop().create_future()

    @property
    def is_working(self) -> bool:
        return self.stage is Stage.WORKING

    async def ending(self) -> Ending | None:
        """Wait for the end to begin. None: the worker has ended the lease normally."""
        return await asyncio.shield(self._ending)

    def end_normally(self) -> None:
        if self.is_working:
            self.stage = Stage.ENDING
            self._ending.set_result(None)

    def cut_short(self, cause: Cause, detail: str = "") -> None:
        if self.is_working:
            self.stage = Stage.ENDING
            self._shut_gate()
            self._ending.set_result(Ending(cause, detail, self._browser_runs()))

    def stop_commits(self) -> None:
        self.stage = Stage.ENDED

    def start_duty(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """For standing work. Any error ends the lease."""
        return _start(work, (), self.fail)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """For work that the evidence depends on, and that nobody awaits. An error not our own ends the lease."""
        return _start(work, ProfileLeaseError, self.fail)

    def fail(self, error: BaseException) -> None:
        """After an error that nothing expected, the evidence may be incomplete."""
        self._shut_gate()  # also while the lease is ending normally
        self.fault = self.fault or f"it met an unexpected {type(error).__name__}, which is in guard.log"
        self.cut_short(Cause.GUARD_CRASHED, self.fault)
        _report(error)


def spawn(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """For work that is awaited, or that the lease can do without. An error not our own is logged."""
    return _start(work, ProfileLeaseError, _report)


def _report(error: BaseException) -> None:
    _log.error("a task of the guard failed", exc_info=error)


def _start(
    work: Coroutine[Any, Any, T],
    dealt_with: type[Exception] | tuple[()],
    on_failure: Callable[[BaseException], None],
) -> asyncio.Task[T]:
    def finished(task: asyncio.Task[Any]) -> None:
        _running.discard(task)
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, dealt_with):
            on_failure(error)

    task = asyncio.create_task(work)
    _running.add(task)
    task.add_done_callback(finished)
    return task


async def readable(fd: int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(fd, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(fd)
