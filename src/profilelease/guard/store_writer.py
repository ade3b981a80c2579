"""The guard's commits to the store, and the counts and warnings that go into the trail."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Concatenate, ParamSpec

from profilelease.core.change import Change, Situation
from profilelease.core.leasing import leases, progress
from profilelease.core.leasing.leases import FencedRule
from profilelease.core.recovery import incidents
from profilelease.core.states import Cause
from profilelease.core.writes.ledger import Write
from profilelease.core.writes.refusals import Refusal
from profilelease.core.writes.rules import Rule
from profilelease.guard.lifetime import Lifetime, Stage, spawn
from profilelease.protocol.errors import LeaseLost, ProfileLeaseError, StoreUnavailable
from profilelease.services.holder import Holder

P = ParamSpec("P")

MAX_IN_ONE_COMMIT = 256
NEXT_COMMIT_S = 0.01
MAX_SORTS = 100  # of writes. Further ones are counted by their reason alone
COUNTS_DELAY_S = 0.25

MAX_UNTOLD = 20


class StoreWriter:
    """Commits are made in order, are durable when they return, and stay off the event loop."""

    def __init__(self, holder: Holder, lifetime: Lifetime) -> None:
        self._holder, self._lifetime = holder, lifetime
        self._turn = asyncio.Lock()
        self._joinable: tuple[list[FencedRule], asyncio.Task[Change]] | None = None
        self._next_has_come = asyncio.Event()

    async def commit(
        self, rule: Callable[Concatenate[Situation, int, P], Change], /, *args: P.args, **kwargs: P.kwargs
    ) -> Change:
        self._joinable = None  # nothing that comes later may overtake this
        self._next_has_come.set()
        # Shielded, since a thread cannot be cancelled and the next commit must not overtake it.
        return await asyncio.shield(spawn(self._in_turn(lambda: self._holder.commit(rule, *args, **kwargs))))

    async def commit_with_others(
        self, rule: Callable[Concatenate[Situation, int, P], Change], /, *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """For a burst: all that arrives while one commit is on its way shares the next."""
        await self._join(lambda s, token: rule(s, token, *args, **kwargs), waits=False)

    async def commit_with_next(
        self, rule: Callable[Concatenate[Situation, int, P], Change], /, *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """For what is in no hurry, when another commit is about to come that this one would hold up."""
        await self._join(lambda s, token: rule(s, token, *args, **kwargs), waits=True)

    async def _join(self, rule: FencedRule, *, waits: bool) -> None:
        self._next_has_come.set()
        if self._joinable is None or len(self._joinable[0]) >= MAX_IN_ONE_COMMIT:
            rules: list[FencedRule] = []
            self._next_has_come = asyncio.Event()
            commit = partial(self._holder.commit, leases.together, rules)
            self._joinable = (rules, spawn(self._in_turn(commit, self._next_has_come if waits else None)))
        rules, committing = self._joinable
        rules.append(rule)
        await asyncio.shield(committing)

    async def _in_turn(self, commit: Callable[[], Change], after: asyncio.Event | None = None) -> Change:
        async with self._turn:
            if after:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(NEXT_COMMIT_S):
                        await after.wait()
            if self._joinable and self._joinable[1] is asyncio.current_task():
                self._joinable = None
            if self._lifetime.stage is Stage.ENDED:
                raise incidents.lease_lost(self._holder.name, None, None)
            try:
                return await asyncio.to_thread(commit)
            except (LeaseLost, StoreUnavailable) as error:
                # The holder has waited for the store for as long as the lease could last.
                self._lifetime.cut_short(why_lost(self._holder, error))
                raise


def why_lost(holder: Holder, error: LeaseLost | StoreUnavailable | None = None) -> Cause:
    cut_off = isinstance(error, StoreUnavailable) or holder.heartbeat.cut_off
    return Cause.PARTITIONED if cut_off else Cause.HEARTBEAT_STOPPED


@dataclass
class _Times:
    stored: int = 0
    new: int = 0


Counts = dict[tuple[Write, Refusal | None], _Times]  # by sort


class Counter:
    """Counts the writes that were excused or refused. None waits for the store, and the trail stays bounded."""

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
            await asyncio.sleep(COUNTS_DELAY_S)
            self._timer = None
            await self.flush(everything=False)

        self._timer = self._timer or self._lifetime.spawn(later())


class Warnings:
    """For the worker's log. Some go to the trail too."""

    def __init__(self, store_writer: StoreWriter) -> None:
        self._store_writer = store_writer
        self._untold: list[str] = []
        self._given: set[str] = set()

    def tell_worker(self, text: str) -> None:
        """With the next reply that it gets."""
        if len(self._untold) < MAX_UNTOLD:
            self._untold.append(text)

    def take(self) -> list[str]:
        taken, self._untold = self._untold, []
        return list(dict.fromkeys(taken))

    async def give(self, kind: str, text: str, **detail: object) -> None:
        """To both, and once in a lease for each `kind` of event."""
        if kind not in self._given:
            self._given.add(kind)
            self.tell_worker(text)
            await self._store_writer.commit(leases.record_event, kind, {**detail, "warning": text})
