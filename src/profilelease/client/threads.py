"""The blocking client, seen from an event loop. Each call has a thread of its own, so no pool can run dry."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar
from weakref import WeakValueDictionary

from profilelease.protocol.errors import Busy, StoreUnavailable
from profilelease.protocol.options import LeaseOptions

T = TypeVar("T")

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


class _Queue:
    """Where an event loop's requests wait before they get a guard.

    A guard is a process, and one `gather` can make hundreds of requests. So only the first few for each profile
    or tag wait in the store's line. The others wait here, in order, and cost nothing.
    """

    def __init__(self) -> None:
        self.places = asyncio.Semaphore(MAX_WAITING_GUARDS)
        self.single_tries = asyncio.Semaphore(MAX_SINGLE_TRIES)


_queues: WeakValueDictionary[Hashable, _Queue] = WeakValueDictionary()


async def in_turn(ask: Callable[[float | None], Awaitable[T]], options: LeaseOptions) -> T:
    """Call `ask` with what is left of the wait. Only a guard ever says `Busy`: each request gets a last try."""
    wait_s, wanted = options.wait, repr((options.profile, options.tag))
    if wait_s is not None and not (type(wait_s) in (int, float) and 0 <= wait_s < math.inf):
        return await ask(wait_s)  # the guard says what is wrong with it
    loop = asyncio.get_running_loop()
    queue = _queues.setdefault((loop, wanted), _Queue())
    deadline_s = math.inf if wait_s is None else loop.time() + wait_s

    def left_s() -> float:
        return max(deadline_s - loop.time(), 0)

    # A task may not need the line: it may be done, or its profile may be reserved for it.
    try_in_s = math.inf if options.task is None else 0
    place = asyncio.create_task(queue.places.acquire())
    try:
        while True:
            timeout_s = min(try_in_s, left_s())
            await asyncio.wait([place], timeout=None if timeout_s == math.inf else timeout_s)
            if place.done():
                return await ask(None if wait_s is None else left_s())
            async with queue.single_tries:
                try:
                    return await ask(0)
                except (Busy, StoreUnavailable):
                    if left_s() == 0:
                        raise
            try_in_s = TRY_EVERY_S
    finally:
        if not place.cancel() and not place.cancelled():
            queue.places.release()
