"""The mark that ends one task and begins the next, while the browser stays open."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence

from profilelease.core import hints
from profilelease.core.change import Change, Situation
from profilelease.core.leasing import admission, leases, progress
from profilelease.core.logins import login_status
from profilelease.core.profiles import retention
from profilelease.core.records import Options
from profilelease.core.recovery import incidents
from profilelease.core.states import Cause
from profilelease.core.writes.rules import Rule
from profilelease.guard.browser.lifecycle import Browser
from profilelease.guard.context import Guard
from profilelease.guard.lifetime import spawn
from profilelease.host.clock import uptime_s
from profilelease.protocol.errors import LeaseLost, NeedsReview, StoreUnavailable
from profilelease.services import trail_retention
from profilelease.store import rules
from profilelease.store.store import Store

TRIM_EVERY_TASKS = 1000
SNAPSHOT_DUE_S = 3600.0

_NO_SNAPSHOT = (
    "This lease has gone {hours:.0f} h without a snapshot, because a running browser's files cannot be copied "
    "soundly. Its cookies are saved all the time. To get a snapshot, leave the lease and acquire it again."
)


class Switch:
    """Tells `progress.switch` what the store knows. It has the settings and rules that the guard began with."""

    def __init__(self, store: Store, tag: str | None, options: Options, user_rules: Sequence[Rule]) -> None:
        self._store, self._tag, self._options, self._rules = store, tag, options, list(user_rules)

    def to(self, s: Situation, token: int, task_id: str | None) -> Change:
        """A fenced rule. It reads anew each time that it runs, as another profile may have claimed the task."""
        name = s.profile.name
        return progress.switch(
            s,
            token,
            self._look_up(name, task_id) if task_id else None,
            lambda options: options == self._options and rules.read(self._store, name) == self._rules,
        )

    def _look_up(self, name: str, task_id: str) -> progress.WantedTask:
        store = self._store
        known = store.task(task_id)
        if known and known.profile != name and self._tag:
            home = store.read(known.profile, or_blank=True)
            if self._tag in home.profile.options.tags and admission.may_move(home, known):
                store.update(known.profile, lambda s: admission.let_move(s, store.task(task_id)))
                known = store.task(task_id)
        elsewhere = store.read(known.profile, or_blank=True) if known and known.profile != name else None
        return progress.WantedTask(task_id, known, elsewhere, self._tag)


class NextTask:
    def __init__(
        self, guard: Guard, switch: Switch, browser: Browser, find_incomplete: Callable[[], str | None]
    ) -> None:
        self._guard, self._holder, self._switch, self._browser = guard, guard.holder, switch, browser
        self._find_incomplete = find_incomplete
        self._tasks_ended = 0
        self._snapshot_due_s = guard.holder.began_s + SNAPSHOT_DUE_S

    async def go_to(self, task_id: str | None) -> None:
        holder, asked_at = self._holder, self._browser.recorder.moment
        if holder.task:
            await self._browser.finish_task(last=False)
            await self._browser.save_login()
        async with self._browser.recorder.between_tasks():
            if not self._guard.lifetime.is_working:  # the end of the lease would record the next task as done
                raise incidents.lease_lost(holder.name, None, None)
            self._check_work_is_whole()
            change = await self._guard.store_writer.commit(self._switch.to, task_id)
            if change.task and not change.ended_task and change.before.task:
                self._guard.lifetime.cut_short(
                    progress.leftover_doubt(change.task) or Cause.TASK_FAILED, progress.LEFT_A_DOUBT
                )
                raise NeedsReview(
                    f"Task '{change.task.id}' has left a doubt, so the lease ends and goes to review. "
                    f"The next task has not begun. {hints.see(holder.name)}"
                )
            self._guard.next_task(asked_at)
            self._browser.screenshots.discard()
        if change.ended_task:
            await self._do_what_a_release_would()
        if change.next_task_refusal:
            raise change.next_task_refusal

    def _check_work_is_whole(self) -> None:
        if why := self._find_incomplete():
            self._guard.lifetime.cut_short(Cause.TASK_FAILED, why)
            if self._holder.profile.login.logged_out:
                raise login_status.needs_login(self._holder.profile)
            raise LeaseLost(
                f"The task is not recorded as done, and the lease ends. {why} {hints.see(self._holder.name)}"
            )
        if self._holder.profile.between_tasks:
            self._guard.task.shortfalls.forget()  # it was no task's

    async def _do_what_a_release_would(self) -> None:
        """It keeps the trail bounded, and it takes a snapshot, which has to wait."""
        self._tasks_ended += 1
        if self._tasks_ended % TRIM_EVERY_TASKS == 0:
            spawn(asyncio.to_thread(self._trim))
        if uptime_s() >= self._snapshot_due_s:
            self._snapshot_due_s = uptime_s() + SNAPSHOT_DUE_S
            warning = _NO_SNAPSHOT.format(hours=(uptime_s() - self._holder.began_s) / 3600)
            self._guard.warnings.tell_worker(warning)
            await self._guard.store_writer.commit(
                leases.record_event, "snapshot_postponed", {"warning": warning}
            )

    def _trim(self) -> None:
        with contextlib.suppress(StoreUnavailable, OSError):  # a later turn makes up for it
            trail_retention.trim(self._holder.fleet, self._holder.name, retention.HISTORY_DAYS, among_tasks=0)
