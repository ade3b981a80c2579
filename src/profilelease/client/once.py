"""`Lease.once`, made of a lease's other marks. It is written as a coroutine so that asyncio can use it too."""

import contextlib
import inspect
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Protocol

from profilelease.protocol import calls, wire
from profilelease.protocol.errors import InvalidInput
from profilelease.protocol.names import MAX_NAME_CHARS, check_name
from profilelease.protocol.results import Summary

Work = Callable[[], Any]

MAX_WITHIN_S = 86_400
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.25, 2.0  # between two looks

_PREPARE = " (prepare)"


class Marks(Protocol):
    """Those of a blocking `Lease`."""

    def resolve(self, went_through: bool, note: str = "") -> None: ...
    def _begin_step(self, name: str, sensitive: bool, repeatable: bool) -> None: ...
    def _end_step(self, name: str, error: BaseException | None) -> None: ...
    def _call(self, call: calls.Call[calls.R]) -> calls.R: ...


class Runner(NamedTuple):
    """How to wait for each kind of call."""

    mark: Callable[..., Awaitable[Any]]  # a blocking call to the guard, and what would `undo` it
    work: Callable[[Work], Awaitable[Any]]  # one of the user's functions
    sleep: Callable[[float], Awaitable[None]]


async def once(
    lease: Marks, run: Runner, name: str, action: Work, check: Work, prepare: Work | None, within: float
) -> None:
    async def look() -> bool:
        if isinstance(found := await run.work(check), bool):
            return found
        raise InvalidInput(
            f"The check of '{name}' returned {type(found).__name__}. It must return True or False, and raise if "
            "it cannot tell."
        )

    async def look_patiently() -> bool:
        """A list may be drawn late, and an order may take its time to show."""
        deadline_s, pause_s = time.monotonic() + within, FIRST_PAUSE_S
        while not await look():
            if (left_s := deadline_s - time.monotonic()) <= 0:
                return False
            await run.sleep(min(pause_s, left_s))
            pause_s = min(2 * pause_s, LONGEST_PAUSE_S)
        return True

    async def act() -> bool:
        await run.work(action)
        await run.mark(lambda: lease._call(calls.WaitForWrites()))  # a look that navigates would cancel them
        return await look_patiently()

    async def summary() -> Summary:
        told: Summary = await run.mark(lambda: lease._call(calls.GetLease(name)))
        return told

    async def found_already() -> bool:
        return True

    async def step(step_name: str, body: Callable[[], Awaitable[Any]], *, sensitive: bool) -> None:
        def fail(error: BaseException) -> None:
            lease._end_step(step_name, error)

        await run.mark(
            lambda: lease._begin_step(step_name, sensitive, not sensitive), undo=lambda _, e: fail(e)
        )
        try:
            result = await body()
        except GeneratorExit as error:  # a coroutine that is being collected cannot wait
            fail(error)
            raise
        except BaseException as error:
            ending = error
            await run.mark(lambda: fail(ending))
            raise
        await run.mark(lambda: lease._call(calls.EndStep(step_name, confirmed=result if sensitive else None)))

    name = check_name("step's name", name)
    functions = {"action": action, "check": check, "prepare": check if prepare is None else prepare}
    for role, function in functions.items():
        if not callable(function):
            raise InvalidInput(f"once needs a function as its {role}. Write it as `lambda: ...`.")
    wire.Seconds(0, MAX_WITHIN_S)("within", within)
    told = await summary()
    if name in told.finished:
        return None
    if told.doubt and told.doubt.step == name:
        went_through = await look_patiently()
        await run.mark(lambda: lease.resolve(went_through, f"The check of '{name}' said {went_through}."))
        if went_through:
            return None
    elif (told.attempt > 1 or told.hand_offs) and not told.doubt and await look():
        return await step(name, found_already, sensitive=True)
    if prepare:
        preparing = name[: MAX_NAME_CHARS - len(_PREPARE)] + _PREPARE
        await step(preparing, lambda: run.work(prepare), sensitive=False)
        if (await summary()).hand_offs > told.hand_offs:
            if await look():
                return await step(name, found_already, sensitive=True)
            await step(
                preparing, lambda: run.work(prepare), sensitive=False
            )  # the look may have left its page
    return await step(name, act, sensitive=True)


async def _call(function: Work, undo: object = None) -> Any:
    if inspect.iscoroutine(result := function()):
        result.close()
        raise InvalidInput("once was given an async function. Use profilelease.aio, and await its once.")
    return result


async def _sleep(seconds: float) -> None:
    time.sleep(seconds)


def blocking(lease: Marks, *arguments: Any) -> None:
    """None of these calls ever suspends the coroutine, so it needs no event loop."""
    with contextlib.suppress(StopIteration):
        once(lease, Runner(_call, _call, _sleep), *arguments).send(None)


async def awaited(function: Work) -> Any:
    return await result if inspect.isawaitable(result := function()) else result
