"""The guard's commits to the store: in order, durable when they return, and off the event loop."""

import asyncio
from collections.abc import Callable
from typing import Concatenate, ParamSpec

from profilelease.core import incidents, leases
from profilelease.core.change import Change, Situation
from profilelease.core.errors import LeaseLost, StoreUnavailable
from profilelease.core.leases import FencedRule
from profilelease.core.states import Cause
from profilelease.fleet.holding.holder import Holder
from profilelease.guard.tasks import Lifetime, Stage, spawn

P = ParamSpec("P")

MAX_IN_ONE_COMMIT = 256


class StoreWriter:
    def __init__(self, holder: Holder, lifetime: Lifetime) -> None:
        self._holder, self._lifetime = holder, lifetime
        self._turn = asyncio.Lock()
        self._joinable: tuple[list[FencedRule], asyncio.Task[Change]] | None = None

    async def commit(
        self, rule: Callable[Concatenate[Situation, int, P], Change], /, *args: P.args, **kwargs: P.kwargs
    ) -> Change:
        self._joinable = None  # nothing that comes later may overtake this
        # Shielded, since a thread cannot be cancelled and the next commit must not overtake it.
        return await asyncio.shield(spawn(self._in_turn(lambda: self._holder.commit(rule, *args, **kwargs))))

    async def commit_with_others(
        self, rule: Callable[Concatenate[Situation, int, P], Change], /, *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """For a burst: all that arrives while one commit is on its way shares the next."""
        if self._joinable is None or len(self._joinable[0]) >= MAX_IN_ONE_COMMIT:
            rules: list[FencedRule] = []
            self._joinable = (
                rules,
                spawn(self._in_turn(lambda: self._holder.commit(leases.together, rules))),
            )
        rules, committing = self._joinable
        rules.append(lambda s, token: rule(s, token, *args, **kwargs))
        await asyncio.shield(committing)

    async def _in_turn(self, commit: Callable[[], Change]) -> Change:
        async with self._turn:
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
