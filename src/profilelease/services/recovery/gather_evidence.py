"""A recoverer's work outside the store: stop the old owner, then gather the evidence."""

import time
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from profilelease.browsers import layout, native_locks
from profilelease.core.leasing import leases
from profilelease.core.processes import Liveness, ProcessId
from profilelease.core.profiles import copies
from profilelease.core.profiles.copies import Here, Reach
from profilelease.core.records import Condition, Evidence, Finding, Lease, Stop
from profilelease.core.recovery import stops
from profilelease.core.recovery.replay import Replay
from profilelease.core.states import Cause
from profilelease.host import clock, filesystems, process
from profilelease.protocol.errors import InvalidInput, StoreUnavailable
from profilelease.services import directory_marker, local_copies, snapshotting
from profilelease.services.context import Fleet
from profilelease.services.holder import Holder
from profilelease.storage.replay_files import Scene, seal

STAGE_S = 4.0  # for each of three ever firmer requests to end


def lock_is_proof(lease: Lease, here: Here, directory: Path) -> bool:
    shared_filesystem = here.lock_id is not None and filesystems.is_shared(directory)
    return stops.lock_is_proof(lease, here, shared_filesystem=shared_filesystem)


def gather(fleet: Fleet, holder: Holder, predecessor: ProcessId | None) -> Evidence:
    """`predecessor` is a recoverer that fell silent, and may be frozen with the lock in hand."""
    cut_off_s = holder.began_s + holder.lease.terms.ttl_s  # counted from seeing the token revoked
    here = fleet.here(holder.profile)
    if (where := copies.reach(holder.profile, here)) is not Reach.HERE:
        if holder.lease.directory_lock:  # or else its gate never opened
            holder.wait_until(lambda: False, cut_off_s)
        evidence = stops.evidence_from_afar(holder.profile, where)
        return replace(
            evidence, screenshot_age_s=_screenshot_age_s(holder), own_browser=holder.lease.own_browser
        )
    if predecessor and process.liveness(predecessor) is Liveness.STOPPED:
        process.wake(predecessor)  # it finds its token stale, and lets go
    try:
        return _examine(fleet, holder, *_stop_owner(holder, here, cut_off_s))
    except OSError as error:
        finding = Finding(
            "unusable", Condition.UNKNOWN, f"{holder.directory} cannot be used: {error.strerror}."
        )
        return Evidence(stop=Stop.UNPROVEN, directory=Condition.UNKNOWN, findings=(finding,))


def _screenshot_age_s(holder: Holder) -> float | None:
    """Of the latest frame that the store has, when the incident opened."""
    now = holder.commit(leases.check_token)
    taken_at = now.profile.lease and now.profile.lease.screenshot_stored_at
    return round(max(now.incident.opened_at - taken_at, 0.0), 1) if taken_at and now.incident else None


def _stop_owner(holder: Holder, here: Here, cut_off_s: float) -> tuple[Stop, bool]:
    """How sure the stop is, and whether we hold the directory lock now."""
    lease, directory = holder.lease, holder.directory
    guard, me = lease.owner.guard, process.own_id()
    present, proof = directory.is_dir(), lock_is_proof(lease, here, directory)

    def locked() -> bool:
        return holder.lock.try_acquire() if present else True

    # Where the lock proves nothing, the guard must be seen to go as well.
    def all_gone() -> bool:
        return locked() and (proof or guard == me or not process.is_alive(guard))

    quiet = stop_processes(guard, lease.browser, directory, all_gone)
    others = [process.liveness(each) for each in (guard, lease.browser) if each and each != me]
    proven = quiet and (proof or stops.gone_by_identity(lease, here, others))
    if not proven:
        holder.wait_until(lambda: proof and locked(), cut_off_s)
    taken = locked() if present else None
    stop = stops.judge(
        proven=proven, lock_is_proof=proof, lock_taken=taken, browser_alive=process.is_alive(lease.browser)
    )
    return stop, bool(taken)


def _examine(fleet: Fleet, holder: Holder, stop: Stop, held: bool) -> Evidence:
    from profilelease.browsers.inspection import inspect
    from profilelease.storage.install import finish_restore

    lease, directory = holder.lease, holder.directory
    incident = holder.commit(leases.check_token).incident
    if lease.directory_lock is None and incident and incident.cause is not Cause.FLAGGED:
        # It never used the files, which may be an old copy. The next lease checks them.
        return Evidence(stop=stop)
    seen = replace(_store_replay(holder, held), own_browser=_had_own_browser(lease, directory))
    if held:
        holder.commit(leases.check_token)
        finish_restore(directory)
    diagnosis = inspect(directory, deep=True, own_lock_held=held)
    # Until a roaming profile is published no other host may have it, so even an empty one is.
    if held and diagnosis.condition is not Condition.IN_USE and (diagnosis.family or holder.roams):
        _keep_files(fleet, holder, publish=diagnosis.sound and bool(lease.directory_lock))
        if diagnosis.condition is Condition.STALE:
            holder.commit(leases.check_token)
            native_locks.move_aside(directory)
    return replace(
        seen,
        stop=stop,
        directory=diagnosis.condition,
        findings=diagnosis.findings,
        native_locks=diagnosis.native_locks,
        last_url=seen.last_url or (diagnosis.last_url if lease.browser else None),
    )


def _had_own_browser(lease: Lease, directory: Path) -> bool:
    """Has the worker launched one itself, which may have avoided the gate? It can be gone before anyone looks."""
    if layout.family_of(directory) == "firefox" and lease.reached_network:
        return False  # the guard launches none, and this one's traffic is in the ledger
    if lease.own_browser or lease.browser or not lease.directory_lock:
        return lease.own_browser
    return native_locks.started_since(directory, directory_marker.written_ns(directory))


def _keep_files(fleet: Fleet, holder: Holder, *, publish: bool) -> None:
    try:
        if holder.roams:
            local_copies.check_storage(fleet)
    except (InvalidInput, StoreUnavailable) as error:
        holder.commit(leases.record_event, "snapshot_failed", {"why": str(error)})
    else:
        snapshotting.take_if_possible(holder, "before recovery", clean=False, publish=publish)


def _store_replay(holder: Holder, held: bool) -> Evidence:
    """Move it from the profile to the store. A recoverer that takes over from this one finds it there."""
    files, token = holder.replay_files, holder.lease.token
    scene = files.scene(token)
    replay = files.replay(scene)
    if scene.screenshot:
        at = holder.store_time() - (time.time() - scene.screenshot_at)
        replay = Replay.of_screenshot(scene.screenshot, at, scene.url)
    if replay.frames:
        holder.commit(leases.save_screenshot, token, seal(holder.fleet.key, replay), replay.frames[-1].at)
    if held:
        files.save(Scene(token, scene.url), tidy=True)
    return Evidence(last_url=scene.url, screenshot_age_s=_screenshot_age_s(holder))


def stop_processes(
    guard: ProcessId, browser: ProcessId | None, directory: Path, lock_is_ours: Callable[[], bool]
) -> bool:
    """End a lease's processes: only those proven to be its own, and gently first.

    True once `lock_is_ours()` and no browser process that we can see is left.
    """

    known: set[ProcessId] = set()

    def launched() -> list[ProcessId]:
        """The browser that the guard started, with its helpers, not all of which name the directory."""
        members = [each for each in process.session_members(guard, "") if each != guard]
        # One proven member shows that this is still the guard's session, and not a later one with its number.
        if members and (
            (browser and process.is_alive(guard))
            or not known.isdisjoint(members)
            or process.session_members(guard, f"--user-data-dir={directory}")
        ):
            known.update(members)
            return members
        return []

    def stopped() -> bool:
        return lock_is_ours() and not process.is_alive(browser) and not launched()

    def send(request: Callable[[ProcessId], bool], *targets: ProcessId | None) -> None:
        for target in targets:
            if target and target != process.own_id():
                request(target)

    if stopped():
        return True
    # A guard that is asked to end saves the evidence and closes its browser. One whose guard is dead closes
    # by itself, with its pipe. A browser that the worker launched has only us to tell it.
    guarded = browser in launched()
    send(process.terminate, guard)
    send(process.interrupt, None if guarded else browser)
    send(process.wake, *launched(), browser, guard)
    if clock.wait_until(stopped, STAGE_S):
        return True
    send(process.kill, guard)
    send(process.interrupt if guarded else process.terminate, browser)
    if clock.wait_until(stopped, STAGE_S):
        return True
    send(process.kill, browser, *launched())
    return clock.wait_until(stopped, STAGE_S)
