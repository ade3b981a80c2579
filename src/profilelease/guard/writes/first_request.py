"""Nothing leaves before the store says that the account was reached. Only the lease's first request waits."""

import asyncio
from typing import Any

from profilelease.core import progress
from profilelease.core.writes.requests import redact
from profilelease.guard.cdp_pipe import Pipe
from profilelease.guard.context import Guard
from profilelease.guard.writes.paused_request import refuse, release


class FirstRequest:
    def __init__(self, guard: Guard) -> None:
        self.recorded = False
        self._guard = guard
        self._commit: asyncio.Task[Any] | None = None

    def let_go(self, pipe: Pipe, request_id: str, url: str) -> None:
        async def after_first() -> None:
            try:
                await self.record(redact(url))
            finally:
                (release if self.recorded else refuse)(pipe, request_id)

        if self.recorded:
            release(pipe, request_id)
        elif self._guard.gate.serves_browser:
            self._guard.lifetime.spawn(after_first())
        else:
            refuse(pipe, request_id)

    def note(self, url: str | None) -> asyncio.Task[Any]:
        """Without waiting: the commit of a write that follows cannot overtake this one."""
        if self._commit is None:
            self._commit = self._guard.lifetime.spawn(
                self._guard.store_writer.commit(progress.first_request, url)
            )
        return self._commit

    async def record(self, url: str | None) -> None:
        if not self.recorded:
            await asyncio.shield(self.note(url))
            self.recorded = True
