"""Nothing leaves before the store says that the account was reached. Only the lease's first request waits."""

import asyncio
from typing import Any

from profilelease.core import progress
from profilelease.core.writes.requests import redact
from profilelease.guard.cdp_pipe import Pipe
from profilelease.guard.gate.server import Gate
from profilelease.guard.store_writer import StoreWriter
from profilelease.guard.tasks import spawn
from profilelease.guard.writes.paused_request import refuse, release


class FirstRequest:
    def __init__(self, store_writer: StoreWriter, gate: Gate) -> None:
        self.recorded = False
        self._store_writer, self._gate = store_writer, gate
        self._commit: asyncio.Task[Any] | None = None

    def let_go(self, pipe: Pipe, request_id: str, url: str) -> None:
        async def after_first() -> None:
            try:
                await self.record(redact(url))
            finally:
                (release if self.recorded else refuse)(pipe, request_id)

        if self.recorded:
            release(pipe, request_id)
        elif self._gate.serves_browser:
            spawn(after_first())
        else:
            refuse(pipe, request_id)

    def note(self, url: str | None) -> asyncio.Task[Any]:
        """Without waiting: the commit of a write that follows cannot overtake this one."""
        self._commit = self._commit or spawn(self._store_writer.commit(progress.first_request, url))
        return self._commit

    async def record(self, url: str | None) -> None:
        if not self.recorded:
            await asyncio.shield(self.note(url))
            self.recorded = True
