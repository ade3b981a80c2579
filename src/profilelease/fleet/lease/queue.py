"""One caller's place in the line for a profile or a pool."""

import contextlib
import math

from profilelease.core.admission import LeaseRequest
from profilelease.core.change import Situation
from profilelease.core.errors import StoreUnavailable
from profilelease.core.processes import Liveness
from profilelease.core.states import State
from profilelease.host import process
from profilelease.host.clock import uptime_s
from profilelease.store import waiters
from profilelease.store.store import Store

TURN_S = 6.0  # waiters who leave a free profile unused for this long are unable to take it
POLL_S = 0.05  # for the first in line; each place further back adds as much
MAX_POLL_S = 1.0


class Place:
    def __init__(self, store: Store, request: LeaseRequest) -> None:
        self._store, self._request = store, request
        self._arrived_s = uptime_s()
        self._since: float | None = None  # the arrival by the store's clock, once others have been told it
        self._standing_for: str | None = None
        self._stood_s = -math.inf
        self.ahead = 0  # as of the last `stand`

    @property
    def waited_s(self) -> float:
        return uptime_s() - self._arrived_s

    @property
    def pause_s(self) -> float:
        return min(POLL_S * (1 + self.ahead), MAX_POLL_S)

    def stand(self, wants: str) -> None:
        """Join the line or stay in it, and count those ahead. A check of the login keeps no place."""
        if self._request.kind.policy.lets_tasks_go_first:
            return
        if wants != self._standing_for or uptime_s() - self._stood_s > waiters.PLACE_KEPT_S / 3:
            now = self._store.now()
            self._since = self._arrival(now)
            waiters.stand(self._store, self._request.id, wants, self._request.owner.guard, self._since, now)
            self._standing_for, self._stood_s = wants, uptime_s()
        assert self._since is not None
        now = self._since + self.waited_s
        self.ahead = waiters.count_ahead(self._store, wants, self._since, now, round(MAX_POLL_S / POLL_S))

    def leave(self) -> None:
        """Standing again later gives the same place."""
        if self._standing_for:
            with contextlib.suppress(StoreUnavailable):  # the place lapses by itself
                waiters.leave(self._store, self._request.id)
            self._standing_for = None

    def must_yield(self, s: Situation) -> bool:
        """Has anyone waited longer for this profile, by its name or by one of its tags?"""
        profile = s.profile
        goes_last = self._request.kind.policy.lets_tasks_go_first
        if profile.login.logged_out:
            return False  # none of them can have it
        unused = s.now - max(profile.rested_at, profile.ready_at) > TURN_S
        if not goes_last and (profile.state is not State.AVAILABLE or unused):
            return False
        wants = [waiters.for_profile(profile.name), *map(waiters.for_tag, profile.options.tags)]
        earlier = waiters.ahead(self._store, wants, s.now if goes_last else self._arrival(s.now), s.now)
        return any(process.liveness(each) not in (Liveness.DEAD, Liveness.STOPPED) for each in earlier)

    def _arrival(self, now: float) -> float:
        return now - self.waited_s if self._since is None else self._since
