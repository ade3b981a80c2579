"""What a caller may have to wait for: its turn in the line, a free member of its pool, and room on a server."""

import contextlib
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from profilelease.core.change import Situation
from profilelease.core.leasing.admission import LeaseRequest
from profilelease.core.processes import Liveness
from profilelease.core.states import State
from profilelease.host import process
from profilelease.host.clock import uptime_s
from profilelease.host.files import make_private_dir
from profilelease.host.locks import FileLock
from profilelease.protocol.errors import Busy, ProfileLeaseError, StoreUnavailable, UnknownProfile
from profilelease.protocol.options import LeaseOptions
from profilelease.services.context import Fleet, slug
from profilelease.services.recovery import lapsed_leases
from profilelease.store import queries, waiters
from profilelease.store.store import Store

TURN_S = 6.0  # waiters who leave a free profile unused for this long are unable to take it
POLL_S = 0.05  # for the first in line; each place further back adds as much
MAX_POLL_S = 1.0

FIRST_FEW, MAX_CANDIDATES = 8, 1000
TRIED_LAST_S = 300.0  # after a refusal; a silent proxy would otherwise cost every caller its timeout
MIN_RETRY_S = 1.0
SWEEP_EVERY_S = 0.5  # for the first in line
SWEEP_FROM_BEHIND_S = 10.0  # the first may be on another host, and not see the deaths on this one


class Place:
    """One caller's place in the line for a profile or a pool."""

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


class _Refusal(NamedTuple):
    error: ProfileLeaseError
    retry_at_s: float


class Pool:
    """Which of its members one caller is to try, and in what order."""

    def __init__(self, fleet: Fleet, tag: str) -> None:
        self._fleet, self._tag = fleet, tag
        self._refusals: dict[str, _Refusal] = {}
        self._swept_s = -math.inf
        self.recovery_imminent = False

    def candidates(self, *, first_in_line: bool) -> Iterator[str]:
        """The longest rested, then those that a recovery frees, then those that were refused lately."""
        tried: set[str] = set()
        doubtful: dict[str, None] = {}
        for name in self._free_members(SWEEP_EVERY_S if first_in_line else SWEEP_FROM_BEHIND_S):
            if name in tried or name in doubtful:
                continue
            if name in self._refusals or self._was_refused_lately(name):
                doubtful[name] = None
            else:
                tried.add(name)
                yield name
        for name in doubtful:
            if name not in self._refusals or uptime_s() >= self._refusals[name].retry_at_s:
                self._refusals.pop(name, None)
                yield name

    def refused(self, name: str, error: ProfileLeaseError, took_s: float) -> None:
        """A free member could not be used. That may hold for this host alone, so the store is not told."""
        self._refusals[name] = _Refusal(error, uptime_s() + max(MIN_RETRY_S, 10 * took_s))
        with contextlib.suppress(OSError):  # it only saves time
            make_private_dir(self._note(name).parent)
            self._note(name).touch()

    def served(self, name: str) -> None:
        with contextlib.suppress(OSError):
            self._note(name).unlink()

    def why_none(self) -> ProfileLeaseError:
        """`Busy`, unless every member is unusable: then waiting for a release is pointless."""
        store, tag = self._fleet.store, self._tag
        if not queries.tag_exists(store, tag):
            return UnknownProfile(f"No profile has the tag '{tag}'. Tag one: profilelease set NAME --tag TAG")
        text = f"No profile tagged '{tag}' is free. Wait for one, or see `profilelease list`."
        if not self._refusals:
            return Busy(text)
        name, (error, _) = next(iter(self._refusals.items()))
        broken = {each for each, refusal in self._refusals.items() if not isinstance(refusal.error, Busy)}
        members = queries.page_of_profiles(store, tag=tag, limit=min(len(broken) + 1, MAX_CANDIDATES))
        if all(s.profile.name in broken for s in members):
            return self._refusals[members[0].profile.name].error if members else error
        return Busy(f"{text} '{name}' was passed over: {error}", for_token=text)

    def _free_members(self, sweep_every_s: float) -> Iterator[str]:
        yield from self._free()
        if uptime_s() - self._swept_s > sweep_every_s:
            reports = lapsed_leases.sweep(self._fleet, self._tag).values()
            self._swept_s, self.recovery_imminent = uptime_s(), any(report.imminent for report in reports)
            yield from self._free()

    def _free(self) -> Iterator[str]:
        fleet = self._fleet
        for host in (fleet.host, None) if fleet.shared else (None,):  # local files need no download
            yield from (few := queries.free_in_pool(fleet.store, self._tag, FIRST_FEW, host))
            if len(few) == FIRST_FEW:
                yield from queries.free_in_pool(fleet.store, self._tag, MAX_CANDIDATES, host)

    def _note(self, name: str) -> Path:
        return self._fleet.home / "cache" / "refused" / slug(name)

    def _was_refused_lately(self, name: str) -> bool:
        try:
            return abs(time.time() - self._note(name).stat().st_mtime) < TRIED_LAST_S
        except OSError:
            return False


def seems_free(store: Store, wanted: LeaseOptions) -> bool:
    """A quick look, for a request that has no guard yet. Only a guard's attempt decides."""
    task = store.task(wanted.task) if wanted.task else None
    if not (name := wanted.profile or (task and task.profile)):
        return bool(queries.free_in_pool(store, wanted.tag or "", 1))
    s = store.read(name, or_blank=True)
    kept_for_it = task is not None and s.profile.task == task.id and s.profile.lease is None
    return s.now >= s.profile.ready_at and (s.profile.free or kept_for_it)


class Full(Busy):
    """It is no fault of the profile's, so there is no point in trying another of its pool."""


@contextlib.contextmanager
def room(home: Path, max_browsers: int | None) -> Iterator[None]:
    """If the block succeeds, the room is this process's until it exits.

    Kernel locks count it, so a guard that only waits takes none, and one that outlives its server keeps its own.
    """
    with contextlib.ExitStack() as on_failure:
        if max_browsers is not None:
            on_failure.enter_context(_free_lock(home, max_browsers))
        yield
        on_failure.pop_all()


def _free_lock(home: Path, max_browsers: int) -> FileLock:
    for number in range(max_browsers):
        try:
            lock = FileLock(home / "capacity" / str(number))
        except OSError as error:
            raise StoreUnavailable(
                f"Cannot write in {home}: {error.strerror}. Fix that, then try again."
            ) from error
        if lock.try_acquire():
            return lock
        lock.close()
    raise Full(
        f"The server is full: it runs {max_browsers} at once. Wait with wait=SECONDS, or raise `serve --max-browsers`."
    )
