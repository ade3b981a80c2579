"""What proves that a lease's guard and browser have stopped, and what stands in where nothing can."""

from collections.abc import Iterable

from profilelease.core.change import Situation
from profilelease.core.processes import Liveness
from profilelease.core.profiles.copies import Here, Reach
from profilelease.core.records import Condition, Evidence, Finding, Lease, Profile, Recoverer, Stop
from profilelease.core.recovery import incidents
from profilelease.core.states import State


def lock_is_proof(lease: Lease, here: Here, *, shared_filesystem: bool) -> bool:
    """Is our lock file the one that the lease holds, under the same kernel? A disk's clone is not."""
    return (
        lease.directory_lock is not None
        and lease.directory_lock.lock_id == here.lock_id
        and (lease.owner.guard.boot_id == here.boot_id or not here.shared)
        and not shared_filesystem
    )


def host_restarted(lease: Lease, here: Here) -> bool:
    return (lease.owner.host == here.host or not here.shared) and lease.owner.guard.boot_id != here.boot_id


def gone_by_identity(lease: Lease, here: Here, processes: Iterable[Liveness]) -> bool:
    """Is the stop proven without the lock? `processes` are the guard and the browser, but for the asker."""
    if lease.directory_lock is None:
        return True  # its gate never opened
    if host_restarted(lease, here) and not here.shared:
        return True  # in a fleet, a clone of this host may be running the lease
    return all(each is Liveness.DEAD for each in processes)


def judge(*, proven: bool, lock_is_proof: bool, lock_taken: bool | None, browser_alive: bool) -> Stop:
    """Once all waiting is over. `lock_taken` is None if there is no directory to lock."""
    if browser_alive or lock_taken is False:
        return Stop.UNPROVEN
    return Stop.PROVEN if proven or (lock_is_proof and lock_taken) else Stop.CUT_OFF


def browser_was_running(browser: Liveness | None, *, restarted: bool) -> bool | None:
    """None if that cannot be known. `browser` is None if the lease recorded none."""
    if browser is None or restarted:
        return False
    return None if browser is Liveness.UNKNOWN else browser is not Liveness.DEAD


def recoverer_is_dead(recoverer: Recoverer, liveness: Liveness, here: Here) -> bool:
    return liveness is Liveness.DEAD or (not here.shared and recoverer.process.boot_id != here.boot_id)


def why_left_to_own_host(s: Situation, where: Reach) -> str | None:
    """What to tell a person, while a recovery is left to the host that can see the directory."""
    assert s.profile.lease
    since = s.incident.opened_at if s.incident and s.profile.state is State.QUARANTINED else s.now
    left_s = since + incidents.WAIT_FOR_OWN_HOST_S - s.now
    if left_s <= 0 or where is not Reach.ELSEWHERE:
        return None
    return (
        f"This host cannot see its directory, so it stays quarantined. Run `profilelease recover` where "
        f"{s.profile.lease.owner.label} ran; otherwise it goes to review in {left_s:.0f} s."
    )


def evidence_from_afar(profile: Profile, where: Reach) -> Evidence:
    """All that another host can say, once the old owner's gate must have shut by itself."""
    lease, snapshot = profile.lease, profile.snapshot
    assert lease
    if lease.directory_lock is None:
        return Evidence(stop=Stop.CUT_OFF)
    if where is Reach.ELSEWHERE:
        text = f"No recoverer could see {lease.directory_lock.directory}, last used by {lease.owner.label}."
        finding = Finding("elsewhere", Condition.UNKNOWN, text, "Look at it on that host.")
        return Evidence(stop=Stop.CUT_OFF, directory=Condition.UNKNOWN, findings=(finding,))
    if profile.copy and profile.copy.published:
        return Evidence(stop=Stop.CUT_OFF)  # the host was lost after its last upload
    went_back_s = max(0.0, lease.renewed_at - (snapshot.at if snapshot else lease.granted_at))
    text = (
        f"The files are on a lost host. The next one gets the last snapshot and the newer cookie jar, so site "
        f"storage goes back {went_back_s:.0f} s."
    )
    finding = Finding("went_back", Condition.FREE, text)
    return Evidence(stop=Stop.CUT_OFF, findings=(finding,), storage_went_back_s=went_back_s)
