"""Taking a profile's snapshots under a token, and keeping their number bounded."""

from collections.abc import Callable
from functools import partial

from profilelease.core import leases, retention
from profilelease.core.errors import InvalidInput, StoreUnavailable
from profilelease.core.records import Snapshot
from profilelease.fleet.tenure import Tenure
from profilelease.store import queries

Progress = Callable[[int, int], object]  # bytes done, bytes in all

_SLACK = 8  # snapshots past their time before a lease pays for removing them


def take(
    tenure: Tenure,
    reason: str,
    *,
    clean: bool,
    publish: bool = True,
    side: bool = False,
    progress: Progress | None = None,
) -> Snapshot:
    """The caller holds the kernel lock, and no browser runs."""
    fleet, profile = tenure.fleet, tenure.profile
    if publish:
        fleet.vault(profile).reconcile()
    parent = profile.snapshot.id if profile.snapshot else None
    taken = fleet.snapshots(profile.name).take(tenure.directory, parent=parent, progress=progress)
    snapshot = Snapshot(
        id=taken.id,
        clean=clean,
        reason=reason,
        side=side,
        files=taken.files,
        size_bytes=taken.size_bytes,
        added_bytes=taken.added_bytes,
    )
    tenure.write(leases.save_snapshot, snapshot, publish)
    return snapshot


def take_if_possible(tenure: Tenure, reason: str, *, clean: bool, publish: bool = True) -> str | None:
    """Returns why it failed. The files then stay the newest, and no other host is given older ones."""
    try:
        take(tenure, reason, clean=clean, publish=publish)
        thin_out(tenure, _SLACK)
    except (StoreUnavailable, InvalidInput) as error:
        tenure.write(leases.record_event, "snapshot_failed", {"why": str(error)})
        return str(error)
    return None


def thin_out(tenure: Tenure, slack: int = 0) -> tuple[int, int]:
    """Apply retention if more than `slack` snapshots are past it. Returns their number and the bytes freed."""
    fleet, profile = tenure.fleet, tenure.profile
    if tenure.lease.review or profile.recoverer:
        slack = max(slack, retention.MOST_KEPT)  # a person may want any of them
    stored = queries.snapshots(fleet.store, profile.name)
    kept = retention.keep([(n, s.at, s.clean) for n, s in reversed(stored.items())], fleet.store.now())
    current = {profile.snapshot.id} if profile.snapshot else set()
    dropped = tuple(n for n, s in stored.items() if n not in kept and s.id not in current)
    if len(dropped) <= slack:
        return 0, 0
    needed = current | {s.id for n, s in stored.items() if n not in dropped}
    confirm = partial(tenure.write, leases.drop_snapshots, dropped)
    return len(dropped), fleet.snapshots(profile.name).collect(needed, older_than_s=0, confirm=confirm)
