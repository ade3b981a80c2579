"""The end of a lease: closing and releasing it, or recovering it. The gate shuts first."""

import asyncio
import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from profilelease.browsers import firefox, native_locks
from profilelease.core.leasing import leases, progress
from profilelease.core.records import Incident, Status
from profilelease.core.recovery import incidents, verdicts
from profilelease.core.recovery.incidents import Ending
from profilelease.core.states import Cause
from profilelease.guard.browser.lifecycle import Browser
from profilelease.guard.context import Guard
from profilelease.guard.lifetime import spawn
from profilelease.guard.lost_guard import result
from profilelease.guard.store_writer import why_lost
from profilelease.host import filesystems
from profilelease.host.clock import uptime_s
from profilelease.protocol import wire
from profilelease.protocol.errors import LeaseLost, ProfileLeaseError, StoreUnavailable
from profilelease.protocol.results import Result
from profilelease.services import snapshotting
from profilelease.services.context import Fleet
from profilelease.services.holder import Holder
from profilelease.services.recovery import gather_evidence, lapsed_leases
from profilelease.store import queries

COUNTS_S = 0.5  # the last counts of excused writes must not hold up a recovery
FIRST_TRY_S = 5.0  # how long the worker is kept waiting for a store that does not answer
KEEP_TRYING_S = 540.0  # how long the guard then goes on by itself


class Shutdown:
    """`close` and `release` return why the lease has to be recovered after all, if it has."""

    def __init__(self, guard: Guard, browser: Browser, tell: Callable[[Result], None]) -> None:
        self._guard, self._holder, self._browser, self._tell = guard, guard.holder, browser, tell
        self._unresolved: ProfileLeaseError | None = None  # the task came to verify, and did not
        self._incomplete = False  # the worker ended normally, although its work cannot be whole
        self._started_snapshot: snapshotting.Started | None = None

    async def close(self) -> Ending | None:
        try:
            return await self._record_as_done() or await self._close_browser()
        except (LeaseLost, StoreUnavailable) as error:
            return self._ending(why_lost(self._holder, error))

    async def release(self) -> Ending | None:
        self._guard.lifetime.stop_commits()
        try:
            await asyncio.to_thread(self._holder.replay_files.remove)
            warning = await asyncio.to_thread(self._take_snapshot)
            await asyncio.to_thread(self._holder.release)
        except (LeaseLost, StoreUnavailable) as error:
            return self._ending(why_lost(self._holder, error))
        self._holder.close()
        self._tell_released(warning)
        return None

    def release_without_snapshot(self, error: StoreUnavailable) -> None:
        """As when a snapshot fails: the files stay the newest, and no host gets older ones."""
        self._holder.commit(leases.record_event, "snapshot_failed", {"why": str(error)})
        self._holder.release()
        self._tell_released(f"No snapshot was taken. {error}")

    async def recover(self, ending: Ending) -> None:
        holder = self._holder
        self._guard.gate.shut()
        if holder.heartbeat.trusted():
            await asyncio.wait([spawn(self._guard.counter.flush())], timeout=COUNTS_S)
        self._guard.lifetime.stop_commits()
        holder.heartbeat.stop()
        done = holder.task.status is Status.DONE if holder.task else holder.profile.between_tasks
        began_s = uptime_s()
        revoking = spawn(asyncio.to_thread(_revoke, holder.fleet, holder, ending))
        await self._browser.close()
        await asyncio.to_thread(self._stop_browser)
        holder.unlock()
        in_time, _ = await asyncio.wait([revoking], timeout=max(began_s + FIRST_TRY_S - uptime_s(), 0))
        if not in_time:
            self._tell(Result(done, unreachable=True))
        incident: Incident | None = None
        with contextlib.suppress(StoreUnavailable):
            if recoverer := await revoking:
                recoverer.note_progress()
                flag = self._browser.cookie_failure
                incident = (await asyncio.to_thread(lapsed_leases.finish, recoverer, flag=flag)).decided
        if in_time:
            refusal = incidents.not_done(holder.name, ending.detail, incident) if self._incomplete else None
            self._tell(
                result(incident, done=done)._replace(refusal=wire.failure_of(refusal) if refusal else None)
            )

    def find_incomplete(self) -> str | None:
        """The worker says that its task is done. Returns why that cannot be so, and remembers to tell it."""
        holder, logged_out = self._holder, self._holder.profile.login.logged_out
        why = "It found the profile logged out." if logged_out else self._guard.task.why_unfinished()
        self._incomplete = bool(why and holder.task and not holder.doubt)
        return why if self._incomplete else None

    async def _record_as_done(self) -> Ending | None:
        holder, guard = self._holder, self._guard
        await self._browser.finish_task(last=True)
        self._guard.gate.shut()
        self._browser.recorder.refuse_waiting()
        await guard.counter.flush()
        if guard.lifetime.fault:
            self._incomplete = holder.task is not None
            return self._ending(Cause.GUARD_CRASHED, guard.lifetime.fault)
        if why := self.find_incomplete():
            if holder.lease.terms.approve and why == guard.task.shortfalls.latest():
                await self._guard.store_writer.commit(progress.end_incomplete)
            return self._ending(Cause.TASK_FAILED, why)
        finished = await self._guard.store_writer.commit(progress.finish)
        if holder.doubt:
            self._unresolved = verdicts.unresolved(finished.before)
        elif cause := progress.leftover_doubt(holder.task):
            self._incomplete = bool(holder.task and holder.task.status is not Status.DONE)
            return self._ending(cause, progress.LEFT_A_DOUBT)
        return None

    async def _close_browser(self) -> Ending | None:
        self._start_snapshot()
        await self._browser.close(screenshot=False)
        if not await asyncio.to_thread(self._stop_browser):
            return Ending(Cause.BROWSER_CRASHED, "the browser would not end", True)
        if failure := self._browser.cookie_failure:
            return Ending(Cause.FLAGGED, failure, False)
        await self._browser.save_cookies()  # the browser is gone, so this only waits for their upload
        return None

    def _stop_browser(self) -> bool:
        lease = self._holder.profile.lease or self._holder.lease
        return gather_evidence.stop_processes(
            lease.owner.guard, lease.browser, self._holder.directory, lambda: True
        )

    def _start_snapshot(self) -> None:
        """While the browser takes its time to exit."""
        self._started_snapshot = ThreadPoolExecutor(1).submit(snapshotting.start, self._holder).result

    def _take_snapshot(self) -> str | None:
        directory = self._holder.directory
        if self._holder.profile.options.proxy_id is None:  # a pinned proxy holds between leases too
            with contextlib.suppress(OSError):
                firefox.point_back(directory)
        if filesystems.is_shared(directory):  # Firefox's link would look like another machine's there
            with contextlib.suppress(OSError):
                native_locks.move_aside(directory, ("lock",))
        started = self._started_snapshot
        return snapshotting.take_if_possible(self._holder, "after a lease", clean=True, after_lease=started)

    def _tell_released(self, warning: str | None) -> None:
        refusal = wire.failure_of(self._unresolved) if self._unresolved else None
        self._tell(Result(done=not refusal, refusal=refusal, snapshot_problem=warning))

    def _ending(self, cause: Cause, detail: str = "") -> Ending:
        return Ending(cause, detail, self._browser.is_open)


def _revoke(fleet: Fleet, holder: Holder, ending: Ending) -> Holder | None:
    """Quarantine our own lease. If someone else has, tell the trail what only we know."""
    store, name, token = fleet.store, holder.name, holder.token
    if recoverer := lapsed_leases.quarantine(fleet, name, token, ending, patience_s=KEEP_TRYING_S):
        return recoverer
    if not holder.heartbeat.lost:
        with contextlib.suppress(LeaseLost):
            store.update(name, lambda s: leases.refuse_if_stale(s, token, "heartbeat"))
    if ending.cause is Cause.PARTITIONED:
        store.update(
            name,
            lambda s: incidents.report_partition(s, token, queries.incident_of_lease(store, name, token)),
        )
    return None
