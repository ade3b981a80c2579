"""Acquiring: find the profile, wait in line for it, recover it if its lease has lapsed, take it."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator

from profilelease.core import hints, leases
from profilelease.core.change import Change, Situation
from profilelease.core.errors import (
    BrowserUnavailable,
    Busy,
    LeaseLost,
    NeedsReview,
    ProfileLeaseError,
    StoreUnavailable,
    UnknownProfile,
)
from profilelease.core.incidents import Ending
from profilelease.core.leases import Claim
from profilelease.core.names import clip
from profilelease.core.processes import Liveness
from profilelease.core.records import Profile, Purpose, Task
from profilelease.core.states import Cause, State
from profilelease.fleet import recovery, seating, snapshots
from profilelease.fleet.fleet import Fleet, new_id
from profilelease.fleet.tenure import Tenure
from profilelease.host import process
from profilelease.host.clock import uptime_s
from profilelease.store import queries, waiters

POOL_CANDIDATES = 50
IMMINENT_S = 5.0  # even `wait=0` gives a recovery that is under way on this host this long
_POLL_S = 0.05
_SWEEP_EVERY_S = 0.5

Seater = Callable[[Tenure], None]
Preflight = Callable[[Profile], Seater]
"""Refuses a profile before any grant, or returns what to do once it is granted."""


class Search:
    """One call of `acquire`."""

    def __init__(
        self, fleet: Fleet, claim: Claim, name: str | None, tag: str | None, preflight: Preflight
    ) -> None:
        self._fleet, self._store = fleet, fleet.store
        self._claim, self._name, self._tag, self._preflight = claim, name, tag, preflight
        self._wants = ""
        self._since: float | None = None
        self._stood_s = self._swept_s = -math.inf
        self._imminent = False

    def run(self, wait_s: float | None, given_up: Callable[[], bool] = lambda: False) -> Tenure:
        began_s = uptime_s()
        try:
            while True:
                try:
                    return self._attempt()
                except (Busy, StoreUnavailable) as error:
                    waited_s = uptime_s() - began_s
                    out_of_time = wait_s is not None and waited_s >= max(wait_s, IMMINENT_S * self._imminent)
                    if out_of_time or given_up():
                        raise
                    self._stand_in_line()
                    time.sleep(_POLL_S if isinstance(error, Busy) else 10 * _POLL_S)
        except ProfileLeaseError as error:
            error.profile, error.task = error.profile or self._name, error.task or self._claim.task
            raise
        finally:
            if self._since is not None:
                with contextlib.suppress(StoreUnavailable):  # the place lapses by itself
                    waiters.leave(self._store, self._claim.id)

    def _stand_in_line(self) -> None:
        if self._wants and uptime_s() - self._stood_s > waiters.PLACE_KEPT_S / 3:
            with contextlib.suppress(StoreUnavailable):
                me = self._claim.owner.guard
                self._since = waiters.stand(self._store, self._claim.id, self._wants, me, self._since)
                self._stood_s = uptime_s()

    def _attempt(self) -> Tenure:
        known = self._store.task(self._claim.task) if self._claim.task else None
        name = self._name or (known.profile if known else None)
        self._wants = f"profile:{name}" if name else f"tag:{self._tag}"
        if name is None:
            return self._from_pool()
        s = self._store.read(name, or_blank=known is not None)
        if s.profile.due_at is not None:
            # A finished task, or one of another profile, needs no recovery to get its answer.
            with contextlib.suppress(Busy, NeedsReview):
                leases.check_claim(s, self._claim, known)
            report = recovery.recover(self._fleet, name)
            self._imminent = report.imminent
            if report.waiting:
                raise Busy(f"Profile '{name}' is quarantined. {report.waiting}", profile=name)
        elif s.profile.removed:
            leases.check_claim(s, self._claim, known)
        return self._take(name)

    def _from_pool(self) -> Tenure:
        tag = self._tag
        assert tag is not None
        refusal: ProfileLeaseError | None = None
        for name in self._candidates(tag):
            try:
                return self._take(name)
            except (Busy, NeedsReview, UnknownProfile, BrowserUnavailable) as error:
                refusal = refusal or (error if isinstance(error, BrowserUnavailable) else None)
            except ProfileLeaseError:
                if not self._claimed_meanwhile():
                    raise
            if self._claimed_meanwhile():
                return self._attempt()
        if not queries.tag_exists(self._store, tag):
            raise UnknownProfile(f"No profile has the tag '{tag}'. Tag one: profilelease set NAME --tag TAG")
        raise refusal or Busy(f"No profile tagged '{tag}' is free. Wait for one, or see `profilelease list`.")

    def _claimed_meanwhile(self) -> bool:
        return self._claim.task is not None and self._store.task(self._claim.task) is not None

    def _candidates(self, tag: str) -> Iterator[str]:
        def free() -> list[str]:
            local = (
                queries.free_in_pool(self._store, tag, POOL_CANDIDATES, self._fleet.host) if shared else []
            )
            return [*local, *queries.free_in_pool(self._store, tag, POOL_CANDIDATES)]

        shared = self._fleet.shared
        first = dict.fromkeys(free())
        yield from first
        if uptime_s() - self._swept_s > _SWEEP_EVERY_S:
            self._imminent = any(report.imminent for report in recovery.sweep(self._fleet, tag).values())
            self._swept_s = uptime_s()
        yield from (name for name in dict.fromkeys(free()) if name not in first)

    def _take(self, name: str) -> Tenure:
        claim, store = self._claim, self._store

        def known() -> Task | None:
            return store.task(claim.task) if claim.task else None

        s = store.read(name)
        leases.check_claim(s, claim, known())
        if moved := store.fact("moved_to"):
            raise ProfileLeaseError(f"This store has moved to {moved}. Set PROFILELEASE_DATABASE to it.")
        self._yield_to_earlier(s)
        seat = self._preflight(s.profile)

        def grant(now: Situation) -> Change:
            change = leases.grant(now, claim, known())
            if now.profile.options != s.profile.options or now.profile.copy != s.profile.copy:
                raise Busy(f"Profile '{name}' has just changed hands. Try again.", profile=name)
            return change

        sent_s = uptime_s()
        tenure = Tenure(self._fleet, store.update(name, grant), sent_s)
        try:
            seat(tenure)
        except BaseException as error:
            _give_back(tenure, error)
            raise
        return tenure

    def _yield_to_earlier(self, s: Situation) -> None:
        profile = s.profile
        # Waiters who leave a profile unused for this long are unable to take it.
        if profile.state is not State.AVAILABLE or s.now - profile.rested_at > waiters.PLACE_KEPT_S:
            return
        wants = [f"profile:{profile.name}", *(f"tag:{tag}" for tag in profile.options.tags)]
        for _, waiter in waiters.ahead(self._store, wants, self._since, s.now):
            if process.liveness(waiter) is not Liveness.DEAD:
                raise Busy(f"Others have waited longer for '{profile.name}'. Wait in line with wait=SECONDS.")


def _give_back(tenure: Tenure, error: BaseException) -> None:
    tenure.close()
    if isinstance(error, seating.Unsound) and not tenure.lease.review:
        ending = Ending(Cause.FLAGGED, clip(str(error)), browser_was_running=False)
        if recoverer := recovery.quarantine(tenure.fleet, tenure.name, tenure.token, ending):
            recovery.finish(recoverer)
    else:
        with contextlib.suppress(LeaseLost, StoreUnavailable):  # then it lapses, and is recovered
            tenure.write(leases.withdraw, clip(str(error)))
    if isinstance(error, seating.Unsound):
        raise NeedsReview(
            f"Profile '{tenure.name}' was not launched. {error} {hints.see(tenure.name)}"
        ) from None


@contextlib.contextmanager
def upkeep(fleet: Fleet, name: str, *, wait_s: float = 0, fetch: bool = True) -> Iterator[Tenure]:
    """A lease for work on a profile's files, with the kernel lock held and no browser."""

    def preflight(profile: Profile) -> Seater:
        if fetch or not fleet.roams(profile):
            seating.check_reachable(fleet, profile)
        return lambda tenure: seating.sit_down(tenure, fetch=fetch)

    claim = Claim(id=new_id(), owner=fleet.owner(), purpose=Purpose.UPKEEP)
    with Search(fleet, claim, name, None, preflight).run(wait_s) as tenure:
        try:
            yield tenure
        finally:
            if not tenure.keeper.lost:
                if fleet.roams(tenure.profile) and tenure.profile.copy and not tenure.profile.copy.published:
                    snapshots.take_if_possible(tenure, "after upkeep", clean=True)
                tenure.release()
