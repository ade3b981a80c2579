"""Taking a profile's snapshots under a token, and keeping their number bounded."""

from collections.abc import Callable
from functools import partial

from profilelease.browsers.inspection import inspect
from profilelease.core import leases, retention
from profilelease.core.errors import BrowserUnavailable, InvalidInput, StoreUnavailable
from profilelease.core.health import Condition
from profilelease.core.names import clip
from profilelease.core.records import Profile, Purpose, Snapshot
from profilelease.fleet import history
from profilelease.fleet.fleet import Fleet
from profilelease.fleet.tenure import Tenure
from profilelease.store import queries

Progress = Callable[[int, int], object]  # bytes done, bytes in all

SLACK = 8  # snapshots past their time before a lease pays for removing them
_SKIPPED_NAMED = 10


def take(
    tenure: Tenure,
    reason: str,
    *,
    clean: bool,
    publish: bool = True,
    side: bool = False,
    progress: Progress | None = None,
) -> Snapshot:
    """The caller holds the kernel lock, and no browser runs. `publish=False`: the files may not be sound."""
    fleet, profile = tenure.fleet, tenure.profile
    if publish and tenure.lease.purpose is Purpose.UPKEEP:  # any other lease was checked before its launch
        publish = inspect(tenure.directory, deep=False, own_lock_held=True).condition is not Condition.DAMAGED
    if publish:
        fleet.vault(profile).reconcile()
    parent = profile.snapshot.id if profile.snapshot else None
    taken = fleet.snapshots(profile.name).take(tenure.directory, parent=parent, progress=progress)
    snapshot = Snapshot(
        id=taken.id,
        clean=clean and publish,
        reason=reason if publish or side else f"{reason}, not sound",
        side=side,
        files=taken.files,
        size_bytes=taken.size_bytes,
        added_bytes=taken.added_bytes,
        skipped=tuple(map(clip, sorted(taken.skipped, key=lambda path: path.count("/"))[:_SKIPPED_NAMED])),
    )
    tenure.write(leases.save_snapshot, snapshot, publish and not side and not _may_be_stale(tenure))
    if snapshot.skipped and snapshot.skipped != (profile.snapshot and profile.snapshot.skipped):
        tenure.write(leases.record_event, "snapshot_incomplete", {"why": left_out(snapshot.skipped)})
    return snapshot


def _may_be_stale(tenure: Tenure) -> bool:
    """Until a lease has its seat, a roaming profile's files here may be those of an earlier stay."""
    profile = tenure.profile
    seated = profile.lease and profile.lease.seat
    return tenure.fleet.roams(profile) and profile.snapshot is not None and not seated


def left_out(skipped: tuple[str, ...]) -> str:
    return (
        f"Snapshots follow no links, so they leave out {', '.join(map(repr, skipped))}. If the login "
        "is there, no snapshot has it: move the real files into the profile's directory."
    )


def take_if_possible(tenure: Tenure, reason: str, *, clean: bool, publish: bool = True) -> str | None:
    """Returns why it failed. The files then stay the newest, and no other host is given older ones."""
    failure = None
    try:
        take(tenure, reason, clean=clean, publish=publish)
    except (StoreUnavailable, InvalidInput, BrowserUnavailable) as error:
        failure = str(error)
        tenure.write(leases.record_event, "snapshot_failed", {"why": failure})
    try:
        thin_out(tenure, 0 if failure else SLACK)  # it may have failed for lack of room
    except (StoreUnavailable, InvalidInput) as error:
        if not failure:
            tenure.write(leases.record_event, "prune_failed", {"why": str(error)})
    history.trim_if_due(tenure.fleet, tenure.name, tenure.token)
    return failure


def surplus(fleet: Fleet, profile: Profile) -> tuple[tuple[int, ...], set[str]]:
    """The numbers of the snapshots that retention lets go, and the ids that are still needed."""
    stored = queries.snapshots(fleet.store, profile.name)
    opened = [incident.opened_at for incident in history.open_incidents(fleet, profile)]
    kept = retention.keep_snapshots(stored, profile.snapshot, opened, fleet.store.now())
    needed = {stored[number].id for number in kept} | ({profile.snapshot.id} if profile.snapshot else set())
    return tuple(stored.keys() - kept), needed


def thin_out(tenure: Tenure, slack: int = 0) -> tuple[int, int]:
    """Apply retention if more than `slack` snapshots are past it. Returns their number and the bytes freed."""
    dropped, needed = surplus(tenure.fleet, tenure.profile)
    if len(dropped) <= slack:
        return 0, 0
    confirm = partial(tenure.write, leases.drop_snapshots, dropped)
    return len(dropped), tenure.fleet.snapshots(tenure.name).collect(needed, older_than_s=0, confirm=confirm)
