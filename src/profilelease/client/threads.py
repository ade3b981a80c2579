"""The blocking client, seen from an event loop. Each call has a thread of its own, so no pool can run dry."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from profilelease.protocol.errors import Busy, StoreUnavailable
from profilelease.protocol.options import LeaseOptions

T = TypeVar("T")
Ask = Callable[[float | None], Awaitable[T]]  # takes the time for which a guard may wait
UntilTry = Callable[[int], Awaitable[None]]  # returns when a single try is worth it, after that many

MAX_WAITING_GUARDS = 4
MAX_SINGLE_TRIES = 4
TRY_EVERY_S = 120.0


async def call(
    function: Callable[[], T],
    *,
    interrupt: Callable[[], object] = lambda: None,
    undo: Callable[[T, BaseException], object] | None = None,
) -> T:
    """Run `function`, which must bound its own waits, to its end.

    A cancellation calls `interrupt` and is raised afterwards, so that nothing happens behind the caller's
    back. If the function succeeded all the same, `undo` gets the result that nobody will see.
    """
    thread = ThreadPoolExecutor(1, "profilelease")
    running = asyncio.get_running_loop().run_in_executor(thread, function)
    thread.shutdown(wait=False)
    cancelled = None
    while not running.done():
        try:
            await asyncio.wait([running])
        except asyncio.CancelledError as error:
            cancelled = error
            interrupt()
    if cancelled is None:
        return running.result()
    if running.exception() is None and undo:
        await call(lambda: undo(running.result(), cancelled))
    raise cancelled


@contextlib.asynccontextmanager
async def leaving(leave: Callable[[BaseException | None], object]) -> AsyncIterator[None]:
    """Call `leave` with whatever ends the block."""
    try:
        yield
    except GeneratorExit as error:  # a coroutine that is being collected cannot wait
        leave(error)
        raise
    except BaseException as error:
        ending = error
        await call(lambda: leave(ending))
        raise
    await call(lambda: leave(None))


class Queue:
    """Where requests wait before they get a guard.

    A guard is a process, and one `gather` can make hundreds of requests. So only the first few wait in the
    store's line. The others wait here, in order, and cost nothing between their single tries.
    """

    def __init__(self, places: int, single_tries: int) -> None:
        self._places, self._single_tries = asyncio.Semaphore(places), asyncio.Semaphore(single_tries)

    async def in_turn(self, ask: Ask[T], wait_s: float | None, until_try: UntilTry) -> T:
        """Call `ask` with what is left of the wait. Only a guard ever says `Busy`: each request gets a last try."""
        loop = asyncio.get_running_loop()
        deadline_s = math.inf if wait_s is None else loop.time() + wait_s

        def left_s() -> float:
            return max(deadline_s - loop.time(), 0)

        place, tries = asyncio.create_task(self._places.acquire()), 0
        try:
            while True:
                due = asyncio.ensure_future(until_try(tries))
                try:
                    ends: list[asyncio.Future[Any]] = [place, due]
                    timeout_s = None if wait_s is None else left_s()
                    await asyncio.wait(ends, timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
                finally:
                    due.cancel()
                if place.done():
                    return await ask(None if wait_s is None else left_s())
                async with self._single_tries:
                    try:
                        return await ask(0)
                    except (Busy, StoreUnavailable):
                        if left_s() == 0:
                            raise
                tries += 1
        finally:
            if not place.cancel() and not place.cancelled():
                self._places.release()


_queues: WeakValueDictionary[Hashable, Queue] = WeakValueDictionary()


async def in_turn(ask: Ask[T], options: LeaseOptions, until_free: UntilTry | None = None) -> T:
    """Among this event loop's requests for the same profile or tag. `until_free` is for one who can see the store."""
    wait_s, wanted = options.wait, (asyncio.get_running_loop(), repr((options.profile, options.tag)))
    if wait_s is not None and not (type(wait_s) in (int, float) and 0 <= wait_s < math.inf):
        return await ask(wait_s)  # the guard says what is wrong with it

    async def until_try(tries: int) -> None:
        """A task may not need the line: it may be done, or its profile may be reserved for it."""
        if options.task and not tries:
            return
        if until_free:  # those in the line may all wait for a member of the pool that rests
            await until_free(tries + 1)
        else:
            await (asyncio.sleep(TRY_EVERY_S) if options.task else asyncio.Future())

    queue = _queues.setdefault(wanted, Queue(MAX_WAITING_GUARDS, MAX_SINGLE_TRIES))
    return await queue.in_turn(ask, wait_s, until_try)
