"""Counts the writes that were excused or refused. None waits for the store, and the trail stays bounded."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from profilelease.core import progress
from profilelease.core.errors import ProfileLeaseError
from profilelease.core.writes.ledger import Write
from profilelease.core.writes.refusals import Refusal
from profilelease.core.writes.rules import Rule
from profilelease.guard.store_writer import StoreWriter
from profilelease.guard.tasks import Lifetime

MAX_SORTS = 100  # past this many, further ones are counted by their reason alone
DELAY_S = 0.25


@dataclass
class _Times:
    stored: int = 0
    new: int = 0


Counts = dict[tuple[Write, Refusal | None], _Times]  # by sort


class Counter:
    def __init__(
        self,
        store_writer: StoreWriter,
        lifetime: Lifetime,
        counts: Callable[[], Counts],
        note_matches: Callable[[list[Rule]], None],
    ) -> None:
        """`counts` gives the present task's, since each task's writes are counted as if they were the first."""
        self._store_writer, self._lifetime = store_writer, lifetime
        self._counts, self._note_matches = counts, note_matches
        self._matched: dict[Rule, bool] = {}  # has it matched since the store was last told?
        self._timer: asyncio.Task[None] | None = None

    def add(self, write: Write, refusal: Refusal | None = None) -> None:
        counts = self._counts()
        if (write, refusal) not in counts and len(counts) >= MAX_SORTS:
            write = Write(method="*", url="*", risk=write.risk, why=write.why, excuse=write.excuse)
        times = counts.setdefault((write, refusal), _Times())
        times.new += 1
        # Each event counts as many as all before it, so an hour of ten a second makes 17.
        if times.new >= times.stored:
            self._store_soon()

    def matched(self, found: Iterable[Rule]) -> None:
        for rule in found:
            if rule not in self._matched:
                self._store_soon()
            self._matched[rule] = True

    async def flush(self, *, everything: bool = True) -> None:
        counts = []
        for (write, refusal), times in self._counts().items():
            if times.new and (everything or times.new >= times.stored):
                counts.append(progress.Count(write, refusal, times.new))
                times.stored, times.new = times.stored + times.new, 0
        matched = [rule for rule, lately in self._matched.items() if lately]
        self._matched = dict.fromkeys(self._matched, False)
        if counts:
            await self._store_writer.commit(progress.count, counts)
        if matched:
            with contextlib.suppress(ProfileLeaseError):  # no decision reads it
                await asyncio.to_thread(self._note_matches, matched)

    def _store_soon(self) -> None:
        async def later() -> None:
            await asyncio.sleep(DELAY_S)
            self._timer = None
            await self.flush(everything=False)

        self._timer = self._timer or self._lifetime.spawn(later())
