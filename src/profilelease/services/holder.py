"""A token in use: its fenced commits, its heartbeat, the directory lock, and its profile's files."""

import math
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Concatenate, NamedTuple, ParamSpec, Self

from profilelease.browsers.layout import lock_path
from profilelease.core import decision
from profilelease.core.change import Change, Situation
from profilelease.core.cookies import Jar
from profilelease.core.kinds import LeaseKind
from profilelease.core.leasing import leases, phases
from profilelease.core.leasing.phases import Phase
from profilelease.core.profiles.copies import Receipt
from profilelease.core.recovery import incidents
from profilelease.core.states import State
from profilelease.core.terms import Terms
from profilelease.host import clock
from profilelease.host.clock import uptime_s
from profilelease.host.locks import FileLock
from profilelease.protocol.errors import LeaseLost, StoreUnavailable
from profilelease.protocol.options import DEFAULTS, LeaseOptions
from profilelease.services import local_copies, trail_retention
from profilelease.services.context import Fleet
from profilelease.storage.jar import SealedFiles
from profilelease.storage.replay_files import ReplayFiles
from profilelease.storage.roaming_files import RoamingFiles
from profilelease.store import queries

if TYPE_CHECKING:
    from profilelease.storage.snapshots import Snapshots

_RETRY_S = 0.1

P = ParamSpec("P")
Progress = Callable[[int, int], object]  # bytes done, bytes in all

LOCK_WAIT_S = 2.0  # for the directory lock: the last owner lets go just after its release


class Renewals(NamedTuple):
    """Both are called on the heartbeat's thread."""

    wanted: Callable[["Heartbeat"], bool] = lambda _: True  # asked when one is due
    tried: Callable[["Heartbeat"], object] = lambda _: None


ALWAYS = Renewals()


class Heartbeat:
    """The thread that renews a lease, and the deadline that its renewals earn.

    Reading the deadline never waits on the store, so a hung renewal cannot extend it.
    """

    def __init__(self, renew: Callable[[], object], terms: Terms, sent_s: float, renewals: Renewals) -> None:
        """`sent_s` is the uptime just before the grant was asked for."""
        self.lost = False
        self._failing = False
        self._asking_since_s = math.inf
        self._renew, self._renewals = renew, renewals
        self._terms = terms
        self._sent_s = sent_s
        self._stopped = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, name="profilelease-heartbeat", daemon=True).start()

    @property
    def renewed_s(self) -> float:
        """When the last good renewal was sent."""
        return self._sent_s

    @property
    def deadline_s(self) -> float:
        return self._sent_s + self._terms.trusted_s

    @property
    def expiry_s(self) -> float:
        return self._sent_s + self._terms.ttl_s

    @property
    def forfeit_s(self) -> float:
        return self.expiry_s + self._terms.grace_s

    @property
    def stopped(self) -> bool:
        return self._stopped.is_set()

    @property
    def cut_off(self) -> bool:
        """Did a renewal that was sent in time fail to reach the store?"""
        return self._failing or self._asking_since_s < self.forfeit_s

    def wanted(self) -> bool:
        return self._renewals.wanted(self)

    def trusted(self) -> bool:
        return not self.stopped and uptime_s() < self.deadline_s

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        # Short waits, because this timer does not count a suspend and `uptime_s` does.
        while not self._stopped.wait(min(max(self._due_in_s(), min(_RETRY_S, self._terms.beat_s)), 1.0)):
            if self._due_in_s() <= 0 and self.wanted():
                self._beat()

    def _due_in_s(self) -> float:
        return self._sent_s + self._terms.beat_s - uptime_s()

    def _beat(self) -> None:
        self._asking_since_s = sent_s = uptime_s()
        try:
            self._renew()
        except StoreUnavailable:
            self._failing = True
        except LeaseLost:
            self.lost = True
            self.stop()
        else:
            if not self.stopped:
                self._sent_s, self._failing = sent_s, False
        self._asking_since_s = math.inf
        self._renewals.tried(self)


class Holder:
    """Held by a lease's owner, or by its recoverer."""

    def __init__(
        self,
        fleet: Fleet,
        granted: Change,
        sent_s: float,
        asked: LeaseOptions = DEFAULTS,
        renewals: Renewals = ALWAYS,
    ) -> None:
        assert granted.profile.lease
        self.fleet = fleet
        self.asked = asked  # known only to the lease's own guard
        self.profile = granted.profile  # both as of our latest commit
        self.task = granted.own_task
        self.lease = granted.profile.lease
        self.doubt = granted.incident if decision.is_verifying(granted) else None  # until it resolves
        reviewed = granted.task if self.lease.review else None
        self.in_doubt = reviewed.ledger.writes if reviewed else ()  # as the lease began
        self.name = granted.profile.name
        self.token = granted.profile.token
        self.receipt = Receipt(self.token, granted.before.profile.version + 1, granted.now)
        self.directory = fleet.directory(granted.profile)
        self.roams = fleet.roams(granted.profile)
        self.began_s = uptime_s()  # for a recoverer: since when it has known the lease to be revoked
        self.last_url: str | None = None  # goes out with each heartbeat
        self._progressed_s = uptime_s()
        self._store_ahead_s = granted.now - uptime_s()
        self._lock: FileLock | None = None
        self._recovering = granted.profile.state is State.QUARANTINED
        terms = Terms(incidents.recoverer_ttl_s(granted.before)) if self._recovering else self.lease.terms
        if self._recovering or self.lease.kind is LeaseKind.MAINTENANCE:
            renewals = renewals._replace(wanted=self._makes_progress)
        self.heartbeat = Heartbeat(self._renew, terms, sent_s, renewals)
        self.heartbeat.start()  # only now, since a renewal reads `self.heartbeat`

    def commit(
        self, rule: Callable[Concatenate[Situation, int, P], Change], /, *args: P.args, **kwargs: P.kwargs
    ) -> Change:
        """A fenced commit. It waits out a store outage for as long as the token could still be good."""
        began_s = uptime_s()
        change = self.fleet.store.update(
            self.name,
            lambda s: rule(s, self.token, *args, **kwargs),
            patience_s=self.heartbeat.forfeit_s - uptime_s(),
        )
        self.note_progress()
        # The store read its clock at some point of the commit, and a slow one must not set `store_time` back.
        self._store_ahead_s = min(max(self._store_ahead_s, change.now - uptime_s()), change.now - began_s)
        if change.profile.version >= self.profile.version:  # another thread's commit may be newer
            self.profile, self.task = change.profile, change.own_task
        before, copy = change.before.profile.copy, change.profile.copy
        if self.fleet.shared and copy and copy != before and copy.published and copy.host == self.fleet.host:
            local_copies.note_published(self.fleet, self.name)
        return change

    def store_time(self) -> float:
        """Now, for a place among the trail's events: after those of our last commit, and before those of our next."""
        return uptime_s() + self._store_ahead_s

    def _makes_progress(self, _: Heartbeat) -> bool:
        """For a recoverer or a maintenance command: if its storage hangs, its token lapses like any other."""
        return uptime_s() - self._progressed_s < phases.limit_s(Phase.RECOVERING, self.lease.terms)

    def note_progress(self) -> None:
        self._progressed_s = uptime_s()
        self.fleet.on_progress()

    def wait_until(self, condition: Callable[[], bool], until_s: float) -> None:
        """A wait that is meant, and so counts as progress. It also ends if the token is lost."""

        def over() -> bool:
            self.note_progress()
            return self.heartbeat.lost or condition()

        clock.wait_until(over, until_s - uptime_s())

    def reporting(self, progress: Progress | None = None) -> Progress:
        """For work on snapshots, so that it counts as progress, as a commit does."""

        def report(done_bytes: int, total_bytes: int) -> None:
            self.note_progress()
            if progress:
                progress(done_bytes, total_bytes)

        return report

    @property
    def sealed_files(self) -> SealedFiles:
        return self.fleet.sealed_files(self.profile)

    @property
    def replay_files(self) -> ReplayFiles:
        return ReplayFiles(self.directory, self.fleet.key)

    @property
    def snapshots(self) -> "Snapshots":
        return self.fleet.snapshots(self.name)

    @property
    def roaming_files(self) -> RoamingFiles:
        return local_copies.roaming_files(self.fleet, self.name)

    def shared_jars(self) -> list[Jar]:
        """The cookie jars that a roaming profile's owners left in the store and beside its snapshots."""
        sealed = queries.sealed_jar(self.fleet.store, self.name), self.roaming_files.last_jar()
        return [self.sealed_files.open_jar(each) for each in sealed if each]

    @property
    def lock(self) -> FileLock:
        self._lock = self._lock or FileLock(lock_path(self.directory))
        return self._lock

    def unlock(self) -> None:
        if self._lock:
            self._lock.close()
        self._lock = None

    def close(self) -> None:
        self.heartbeat.stop()
        self.unlock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def release(self) -> None:
        self.heartbeat.stop()  # or its next beat would be refused, and enter the trail
        self.commit(leases.release)
        trail_retention.remove_closed_screenshots(self.fleet, self.name)

    def _renew(self) -> None:
        def beat(s: Situation) -> Change:
            if self.heartbeat.stopped:
                return Change(s)
            if self._recovering:
                return incidents.recoverer_heartbeat(s, self.token)
            return leases.heartbeat(s, self.token, self.last_url)

        self.fleet.store.update(self.name, beat)
