"""Counts the writes that were excused or refused. None waits for the store, and the trail stays bounded."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from profilelease.core import progress
from profilelease.core.errors import ProfileLeaseError
from profilelease.core.writes import refusals
from profilelease.core.writes.ledger import Write
from profilelease.core.writes.refusals import REFUSALS, Refusal
from profilelease.core.writes.rules import Rule
from profilelease.guard.store_writer import StoreWriter
from profilelease.guard.tasks import spawn

MAX_SORTS = 100  # past this many, further ones are counted by their reason alone
MAX_WARNINGS = 20
DELAY_S = 0.25


@dataclass
class _Times:
    stored: int = 0
    new: int = 0


class Counter:
    def __init__(self, store_writer: StoreWriter, note_matches: Callable[[list[Rule]], None]) -> None:
        self.failures = 0  # refusals after which the work is not whole
        self._failed: dict[str, tuple[int, str]] = {}  # by what would make up for it, the latest last
        self._store_writer, self._note_matches = store_writer, note_matches
        self._sorts: dict[tuple[Write, Refusal | None], _Times] = {}
        self._warnings: list[str] = []
        self._matched: dict[Rule, bool] = {}  # has it matched since the store was last told?
        self._timer: asyncio.Task[None] | None = None

    def add(self, write: Write, refusal: Refusal | None = None) -> None:
        if refusal and REFUSALS[refusal].fails_task:
            self.fail(refusals.message(write, refusal))
        if refusal and (write, refusal) not in self._sorts:
            self.warn(refusals.message(write, refusal))
        self.count(write, refusal)

    def count(self, write: Write, refusal: Refusal | None) -> None:
        """Only for the trail."""
        if (write, refusal) not in self._sorts and len(self._sorts) >= MAX_SORTS:
            write = Write(method="*", url="*", risk=write.risk, why=write.why, excuse=write.excuse)
        times = self._sorts.setdefault((write, refusal), _Times())
        times.new += 1
        # Each event counts as many as all before it, so an hour of ten a second makes 17.
        if times.new >= times.stored:
            self._store_soon()

    def begin_task(self) -> None:
        """Its writes are counted, and warned of, as if they were the first."""
        self._sorts = {sort: times for sort, times in self._sorts.items() if times.new}

    def matched(self, found: Iterable[Rule]) -> None:
        for rule in found:
            if rule not in self._matched:
                self._store_soon()
            self._matched[rule] = True

    def fail(self, why: str, digest: str = "") -> None:
        """With an approval's `digest`, the same write can still be approved and sent."""
        digest = digest if len(self._failed) < MAX_SORTS else ""
        self.failures += 1
        self._failed.pop(digest, None)
        self._failed[digest] = (self.failures, why)

    def make_up_for(self, digest: str) -> None:
        self._failed.pop(digest, None)

    def forget_failures(self, after: int = 0) -> None:
        self._failed = {digest: failed for digest, failed in self._failed.items() if failed[0] <= after}

    def failure_after(self, failures: int) -> str:
        """The latest that stands, if it came after that many."""
        number, why = next(reversed(self._failed.values()), (0, ""))
        return why if number > failures else ""

    @property
    def last_failure(self) -> str:
        return self.failure_after(0)

    def warn(self, text: str) -> None:
        if len(self._warnings) < MAX_WARNINGS:
            self._warnings.append(text)

    def take_warnings(self) -> list[str]:
        taken, self._warnings = self._warnings, []
        return list(dict.fromkeys(taken))

    async def flush(self, *, everything: bool = True) -> None:
        counts = []
        for (write, refusal), times in self._sorts.items():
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

        self._timer = self._timer or spawn(later())
