"""Acquiring: find the profile, wait in line for it, recover it if its lease has lapsed, take it."""

import contextlib
import math
import time
from collections.abc import Callable

from profilelease.core import hints
from profilelease.core.change import Change, Situation
from profilelease.core.leasing import admission, leases
from profilelease.core.leasing.admission import LeaseRequest
from profilelease.core.records import Profile, Task
from profilelease.core.recovery.incidents import Ending
from profilelease.core.states import Cause
from profilelease.host.clock import uptime_s
from profilelease.protocol.errors import (
    AlreadyDone,
    BrowserUnavailable,
    Busy,
    InvalidInput,
    LeaseLost,
    NeedsLogin,
    NeedsReview,
    ProfileLeaseError,
    StoreUnavailable,
    UnknownProfile,
    about_this_host,
)
from profilelease.protocol.names import clip
from profilelease.services import trail_retention
from profilelease.services.context import Fleet
from profilelease.services.holder import ALWAYS, Holder, Renewals
from profilelease.services.leasing import prepare, waiting
from profilelease.services.leasing.waiting import Place, Pool
from profilelease.services.recovery import lapsed_leases
from profilelease.storage.crypto import WrongKey
from profilelease.store import waiters

IMMINENT_S = 5.0  # even `wait=0` gives this long to a recovery on this host, or to a line that is moving
_SLOW_POLL_S = 1.0

Preparation = Callable[[Holder], None]
Preflight = Callable[[Profile], Preparation]
"""Refuses a profile before any grant, or returns what to do once it is granted."""


class Search:
    """One call of `acquire`."""

    def __init__(
        self,
        fleet: Fleet,
        request: LeaseRequest,
        name: str | None,
        tag: str | None,
        preflight: Preflight,
        renewals: Renewals = ALWAYS,
    ) -> None:
        self._fleet, self._store, self._renewals = fleet, fleet.store, renewals
        self._request, self._name, self._tag, self._preflight = request, name, tag, preflight
        self._pool = Pool(fleet, tag) if tag else None
        self._place = Place(fleet.store, request)
        self._wants = ""
        self._gave_back = False  # each such attempt adds to the profile's trail
        self._imminent = False

    def run(self, wait_s: float | None, given_up: Callable[[], bool] = lambda: False) -> Holder:
        try:
            while True:
                try:
                    return self._attempt()
                except (Busy, StoreUnavailable) as error:
                    if not self._pause(math.inf if wait_s is None else wait_s, error) or given_up():
                        raise
        except ProfileLeaseError as error:
            error.profile, error.task = error.profile or self._name, error.task or self._request.task
            raise
        finally:
            self._place.leave()

    def _pause(self, wait_s: float, error: Busy | StoreUnavailable) -> bool:
        """Stand in line until the next attempt. False if there is no time for one."""
        left_s = max(wait_s, IMMINENT_S * self._imminent) - self._place.waited_s
        if left_s <= 0:
            return False
        if self._wants:
            with contextlib.suppress(StoreUnavailable):
                self._place.stand(self._wants)
        slowly = self._gave_back or isinstance(error, StoreUnavailable)
        time.sleep(min(_SLOW_POLL_S if slowly else self._place.pause_s, left_s))
        return True

    def _attempt(self) -> Holder:
        self._imminent = self._gave_back = False
        known = self._known_task()
        if self._request.scope:
            self._check_scope(known)
        if self._name:
            return self._by_name(self._name, known)
        if known and admission.may_move(self._store.read(known.profile, or_blank=True), known):
            self._store.update(known.profile, lambda s: admission.let_move(s, self._known_task()))
            known = self._known_task()
        if known is None:
            return self._from_pool()
        try:
            return self._by_name(known.profile, known)
        except NeedsReview as error:
            if isinstance(error, NeedsLogin) or self._store.read(known.profile).profile.task == known.id:
                raise
            # The review is of another task. A queue must keep this one, and not give it up.
            waits = f"Task '{known.id}' has to wait for its profile."
            raise Busy(
                f"{waits} {error}", profile=known.profile, for_token=f"{waits} {error.for_token}"
            ) from None

    def _check_scope(self, known: Task | None) -> None:
        """First of all: a recovery, or a task's move, would act on the profile and tell of it."""
        if self._tag:
            admission.check_scope_of_pool(self._tag, self._request)
        if name := self._name or (known and known.profile):
            s = self._store.read(name, or_blank=True)
            admission.check_scope(s, self._request, asked_by_name=name == self._name)
            if known and known.profile == name:
                admission.check_task_is_own(known, self._request.terms)

    def _known_task(self) -> Task | None:
        return self._store.task(self._request.task) if self._request.task else None

    def _by_name(self, name: str, known: Task | None) -> Holder:
        self._wants = waiters.for_profile(name)
        s = self._store.read(name, or_blank=known is not None)
        if s.profile.due_at is not None:
            # A finished task, or one of another profile, needs no recovery to get its answer.
            with contextlib.suppress(Busy, NeedsReview):
                admission.check_request(s, self._request, known)
            with about_this_host():
                report = lapsed_leases.recover(self._fleet, name)
            self._imminent = report.imminent
            if report.waiting:
                state = f"Profile '{name}' is quarantined."
                raise Busy(f"{state} {report.waiting}", profile=name, for_token=f"{state} {hints.see(name)}")
        elif s.profile.removed:
            admission.check_request(s, self._request, known)
        return self._take(self._our_turn(name))

    def _from_pool(self) -> Holder:
        pool = self._pool
        assert pool
        assert self._tag
        self._wants = waiters.for_tag(self._tag)
        for name in pool.candidates(first_in_line=not self._place.ahead):
            if holder := self._try_member(pool, name):
                return holder
            if self._known_task():  # another worker was given the same id, and was quicker
                return self._attempt()
        self._imminent |= pool.recovery_imminent
        raise pool.why_none()

    def _try_member(self, pool: Pool, name: str) -> Holder | None:
        began_s = uptime_s()
        try:
            s = self._our_turn(name)
        except (Busy, NeedsReview, UnknownProfile, InvalidInput, AlreadyDone):
            return None  # it, or our task, was taken since it was listed
        try:
            holder = self._take(s)
        except (WrongKey, waiting.Full):
            raise
        except (Busy, NeedsReview, UnknownProfile, InvalidInput, AlreadyDone, BrowserUnavailable) as error:
            if self._store.read(name, or_blank=True).profile.free and not self._known_task():
                pool.refused(name, error, uptime_s() - began_s)
            return None
        pool.served(name)
        return holder

    def _our_turn(self, name: str) -> Situation:
        s = self._store.read(name)
        admission.check_request(s, self._request, self._known_task())
        if moved := self._store.fact("moved_to"):
            raise ProfileLeaseError(
                f"This store has moved to {moved}. Set PROFILELEASE_DATABASE to it.",
                for_token=StoreUnavailable.for_token,
            )
        if self._place.must_yield(s):
            # In a pool, the next may be ours.
            self._imminent = not self._request.kind.policy.lets_tasks_go_first
            raise Busy(
                f"Others have waited longer for '{name}'. Wait in line with wait=SECONDS.", profile=name
            )
        return s

    def _take(self, s: Situation) -> Holder:
        with waiting.room(self._fleet.home, self._request.max_browsers):
            return self._grant_and_prepare(s)

    def _grant_and_prepare(self, s: Situation) -> Holder:
        name = s.profile.name
        with about_this_host():
            preparation = self._preflight(s.profile)

        def grant(now: Situation) -> Change:
            change = leases.grant(now, self._request, self._known_task())
            if now.profile.options != s.profile.options or now.profile.copy != s.profile.copy:
                self._imminent = True
                raise Busy(f"Profile '{name}' has just changed hands. Try again.", profile=name)
            return change

        sent_s = uptime_s()
        granted = self._store.update(name, grant)
        holder = Holder(self._fleet, granted, sent_s, self._request.options, self._renewals)
        try:
            self._place.leave()  # preparing can take long, and the next in line may have another profile
            with about_this_host():
                preparation(holder)
        except BaseException as error:
            self._gave_back = True
            _give_back(self._fleet, holder, error)
            raise
        return holder


def _give_back(fleet: Fleet, holder: Holder, error: BaseException) -> None:
    holder.close()
    if isinstance(error, prepare.Unsound) and not holder.lease.review:
        # The task's worker is told the reason. The evidence has the details anyway.
        why = "its directory is not fit to launch" if holder.lease.terms.outsider else str(error)
        ending = Ending(Cause.FLAGGED, clip(why), browser_was_running=False)
        if recoverer := lapsed_leases.quarantine(fleet, holder.name, holder.token, ending):
            lapsed_leases.finish(recoverer)
    else:
        with contextlib.suppress(LeaseLost, StoreUnavailable):  # then it lapses, and is recovered
            holder.commit(leases.withdraw, clip(str(error)))
            trail_retention.trim_if_due(fleet, holder.name, holder.token)
    if isinstance(error, prepare.Unsound):
        raise NeedsReview(
            f"Profile '{holder.name}' was not launched. {error} {hints.see(holder.name)}",
            for_token=f"Profile '{holder.name}' waits for a person. {hints.see(holder.name)}",
        ) from None
