"""A worker's marks, whether they come from a `Lease` or as `ProfileLease.*` CDP calls."""

import json
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from profilelease.core import leases, progress
from profilelease.core.errors import InvalidInput, ProfileLeaseError
from profilelease.core.ledger import Step
from profilelease.core.messages import Message
from profilelease.core.names import check_name, clip
from profilelease.core.records import Mark
from profilelease.guard.browser import Browser
from profilelease.guard.excuses import Caller
from profilelease.guard.gate import Gate
from profilelease.guard.journal import Journal
from profilelease.guard.post import summary


class Marks:
    def __init__(self, journal: Journal, browser: Browser, gate: Gate) -> None:
        self._journal, self._browser, self._gate = journal, browser, gate

    async def call(self, method: str, params: Any, caller: Caller) -> Message:
        methods: dict[str, Callable[[Message], Awaitable[Message | None]]] = {
            "getLease": self._get_lease,
            "checkpoint": self._checkpoint,
            "beginStep": partial(self._begin_step, caller),
            "endStep": self._end_step,
            "flag": self._flag,
        }
        if method not in methods or not isinstance(params, dict):
            raise InvalidInput(f"ProfileLease has the methods {', '.join(methods)}, each with an object.")
        try:
            return await methods[method](params) or {}
        except ProfileLeaseError as error:
            task = self._journal.tenure.task
            error.profile, error.task = self._journal.tenure.name, task.id if task and task.named else None
            raise

    async def _get_lease(self, params: Message) -> Message | None:
        await self._journal.write(leases.check_token)
        return summary(self._journal.tenure)

    async def _checkpoint(self, params: Message) -> Message | None:
        try:
            data = json.dumps(params.get("data"), allow_nan=False, ensure_ascii=False, separators=(",", ":"))
            data.encode()
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f"The checkpoint's data is not JSON ({error}). Pass plain values.") from None
        mark = Mark(check_name("checkpoint's name", params.get("name")), data)
        await self._browser.settle()
        await self._browser.save_cookies()
        # Forgotten first: bytes that pass from here on wait for a record, which follows ours in the journal.
        self._gate.forget_unwatched()
        await self._journal.write(progress.checkpoint, mark)
        return None

    async def _begin_step(self, caller: Caller, params: Message) -> Message | None:
        name = check_name("step's name", params.get("name"))
        step = Step(name, _switch(params, "sensitive", False), _switch(params, "repeatable", False))
        if step.sensitive:
            await self._browser.save_cookies()
            await self._browser.take_picture()
            await self._browser.camera.share()
            self._browser.watcher.expect_write()
        await self._journal.write(progress.begin_step, step)
        if step.repeatable:
            self._browser.watcher.excuses.begin(name, caller)
        return None

    async def _end_step(self, params: Message) -> Message | None:
        name, ok = check_name("step's name", params.get("name")), _switch(params, "ok", True)
        task = self._journal.tenure.task
        if ok and self._browser.child and task and Step(name, sensitive=True) in task.ledger.running:
            await self._browser.watcher.await_expected()
            await self._browser.settle()
        try:
            await self._browser.save_cookies()
            await self._journal.write(progress.end_step, name, ok)
        finally:  # the worker has left the step, whether or not that could be recorded
            self._browser.watcher.excuses.end(name)
        return None

    async def _flag(self, params: Message) -> Message | None:
        reason = params.get("reason")
        if not isinstance(reason, str) or not reason.strip():
            raise InvalidInput("A flag needs a reason, as text. Say what the reviewer should look at.")
        await self._journal.write(progress.flag, clip(reason))
        return None


def _switch(params: Message, name: str, default: bool) -> bool:
    value = params.get(name, default)
    if not isinstance(value, bool):
        raise InvalidInput(f"`{name}` must be true or false.")
    return value
