"""The blocking client, seen from an event loop. Each call has a thread of its own, so no pool can run dry."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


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
