"""Driving a lapsed lease to its decision. Anyone may try at any time; the tokens let one succeed."""

import contextlib
from typing import NamedTuple

from msgspec.structs import replace

from profilelease.browsers.layout import lock_path
from profilelease.core.change import Change, Situation
from profilelease.core.leasing import leases
from profilelease.core.processes import Liveness, ProcessId
from profilelease.core.profiles import copies
from profilelease.core.profiles.copies import Reach
from profilelease.core.records import Incident, Lease, Profile, Recoverer
from profilelease.core.recovery import incidents, stops
from profilelease.core.recovery.incidents import Ending, Signs
from profilelease.core.states import Cause, State
from profilelease.host import process
from profilelease.host.clock import uptime_s
from profilelease.host.locks import flock_is_held
from profilelease.protocol.errors import LeaseLost, ProfileLeaseError
from profilelease.protocol.names import clip
from profilelease.services import guard_registry, trail_retention
from profilelease.services.context import Fleet, new_id
from profilelease.services.holder import Holder
from profilelease.services.recovery import gather_evidence
from profilelease.store import queries

AT_ONCE = 16


class Report(NamedTuple):
    """What one attempt came to. All empty: there was nothing to recover."""

    decided: Incident | None = None
    waiting: str | None = None  # why it has to be left for now
    imminent: bool = False  # a running process of this host is about to decide


class Revoked(NamedTuple):
    """This process saw that lease's token revoked, at that uptime."""

    lease_id: str
    seen_s: float


def recover(fleet: Fleet, name: str, revoked: Revoked | None = None) -> Report:
    s = fleet.store.read(name)
    if s.profile.state is State.RESUME_PENDING:
        change = fleet.store.update(name, lambda s: incidents.give_up_waiting(s, new_id()))
        return Report(None if change.empty else change.incident)
    if (lease := s.profile.lease) is None:
        return Report()
    if s.profile.state is State.QUARANTINED:
        return _take_over(fleet, s, revoked)
    signs = _signs(fleet, s.profile, lease)
    cause = incidents.cause_of(s, signs)
    if cause is None:
        if s.profile.state is State.HELD and s.now >= lease.expires_at:
            fleet.store.update(name, leases.suspect)
        return Report(imminent=signs.worker is Liveness.DEAD and signs.guard is Liveness.RUNNING)
    waiting = stops.why_left_to_own_host(s, _reach(fleet, s.profile))
    holder = quarantine(fleet, name, s.profile.token, _ending(cause, lease, signs), appoint=not waiting)
    return finish(holder) if holder else Report(waiting=waiting, imminent=not waiting)


def sweep(fleet: Fleet, tag: str | None = None) -> dict[str, Report]:
    """Recover all that can be. A profile that fails does not hold up the rest."""
    from concurrent.futures import ThreadPoolExecutor

    found = candidates(fleet, tag)
    with ThreadPoolExecutor(max_workers=AT_ONCE) as pool:
        reports = pool.map(lambda name: attempt(fleet, name, found[name]), found)
        return {name: report for name, report in zip(found, reports, strict=True) if any(report)}


def candidates(fleet: Fleet, tag: str | None = None) -> dict[str, Revoked | None]:
    """The profiles that may need a recovery, with what to pass to `attempt`."""
    guard_registry.forget_the_dead(fleet.home)  # one that dies before its grant leaves no lease to recover
    names = queries.worth_checking(fleet.store, fleet.host, tag)
    # A lost host's leases each wait for `ttl`. If they cannot all wait side by side, they begin together.
    together = fleet.shared and len(names) > AT_ONCE
    return {name: _revoke_remote(fleet, name) if together else None for name in names}


def attempt(fleet: Fleet, name: str, revoked: Revoked | None) -> Report:
    """`recover`, with an error as the reason for waiting."""
    try:
        return recover(fleet, name, revoked)
    except ProfileLeaseError as error:
        return Report(waiting=str(error))


def _revoke_remote(fleet: Fleet, name: str) -> Revoked | None:
    """Quarantine another host's lapsed lease, and leave the rest of its recovery for later."""
    with contextlib.suppress(ProfileLeaseError):  # its recovery meets the same error, and reports it
        s = fleet.store.read(name)
        if not (lease := s.profile.lease) or _reach(fleet, s.profile) is not Reach.SNAPSHOT:
            return None
        signs = _signs(fleet, s.profile, lease)
        if s.profile.state is not State.QUARANTINED and (cause := incidents.cause_of(s, signs)):
            quarantine(fleet, name, s.profile.token, _ending(cause, lease, signs), appoint=False)
            s = fleet.store.read(name)
        if s.profile.state is State.QUARANTINED and s.profile.lease:
            return Revoked(s.profile.lease.id, uptime_s())
    return None


def quarantine(
    fleet: Fleet, name: str, token: int, ending: Ending, *, appoint: bool = True, patience_s: float = 0
) -> Holder | None:
    """Revoke `token` and become the recoverer. None if someone else got there first."""
    me, sent_s = _me(fleet) if appoint else None, uptime_s()
    change = fleet.store.update(
        name, lambda s: incidents.quarantine(s, token, ending, me, new_id()), patience_s=patience_s
    )
    return Holder(fleet, change, sent_s) if appoint and not change.empty else None


def finish(holder: Holder, predecessor: ProcessId | None = None, *, flag: str | None = None) -> Report:
    """`flag` is a reason for review that only the lease's own guard can know."""
    fleet = holder.fleet
    with holder:
        try:
            evidence = replace(
                gather_evidence.gather(fleet, holder, predecessor), flags=(clip(flag),) if flag else ()
            )
            if holder.lease.owner.guard != process.own_id():
                guard_registry.forget_the_dead(fleet.home)
                guard_registry.forget(fleet.home, holder.lease.id)
            holder.heartbeat.stop()
            incident = holder.commit(incidents.decide, evidence).incident
            trail_retention.trim_if_due(fleet, holder.name, holder.token)
            return Report(incident)
        except LeaseLost:
            return Report(waiting="Another recoverer has taken over.")
        except ProfileLeaseError as error:
            # Let the next one begin at once. If even that cannot be written, our lease lapses.
            why = str(error)
            with contextlib.suppress(ProfileLeaseError):
                fleet.store.update(holder.name, lambda s: incidents.step_down(s, holder.token, why))
            raise


def _take_over(fleet: Fleet, s: Situation, revoked: Revoked | None) -> Report:
    if waiting := stops.why_left_to_own_host(s, _reach(fleet, s.profile)):
        return Report(waiting=waiting)
    old, me, sent_s = s.profile.recoverer, _me(fleet), uptime_s()
    liveness = process.liveness(old.process) if old else Liveness.UNKNOWN
    dead = old.id if old and stops.recoverer_is_dead(old, liveness, fleet.here()) else None

    def take(now: Situation) -> Change:
        same = now.profile.token == s.profile.token
        return incidents.take_over(now, me, dead) if same else Change(now)

    change = fleet.store.update(s.profile.name, take)
    if change.empty:
        return Report(waiting="Another process is recovering it.", imminent=liveness is Liveness.RUNNING)
    holder = Holder(fleet, change, sent_s)
    if revoked and revoked.lease_id == holder.lease.id:
        holder.began_s = revoked.seen_s
    return finish(holder, old.process if old else None)


def _me(fleet: Fleet) -> Recoverer:
    return Recoverer(id=new_id(), host=fleet.host, process=process.own_id())


def _reach(fleet: Fleet, profile: Profile) -> Reach:
    return copies.reach(profile, fleet.here(profile))


def _signs(fleet: Fleet, profile: Profile, lease: Lease) -> Signs:
    guard, directory = process.liveness(lease.owner.guard), fleet.directory(profile)
    # In another pid namespace we cannot see the guard, but the lock that it held shows its death.
    unseen = guard is Liveness.UNKNOWN and gather_evidence.lock_is_proof(
        lease, fleet.here(profile), directory
    )
    if unseen and not flock_is_held(lock_path(directory)):
        guard = Liveness.DEAD
    return Signs(
        worker=process.liveness(lease.owner.worker),
        guard=guard,
        rebooted=stops.host_restarted(lease, fleet.here()),
        alone=not fleet.shared,
    )


def _ending(cause: Cause, lease: Lease, signs: Signs) -> Ending:
    browser = process.liveness(lease.browser) if lease.browser else None
    return Ending(cause, browser_was_running=stops.browser_was_running(browser, restarted=signs.rebooted))
