"""Taking a profile's snapshots under a token, and keeping their number bounded."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from profilelease.browsers.inspection import inspect
from profilelease.core import hints
from profilelease.core.leasing import leases
from profilelease.core.profiles import copies, retention
from profilelease.core.records import Condition, Profile, Snapshot
from profilelease.protocol.errors import BrowserUnavailable, InvalidInput, StoreUnavailable
from profilelease.protocol.names import clip
from profilelease.services import directory_marker, trail_retention
from profilelease.services.context import Fleet
from profilelease.services.holder import Holder, Progress
from profilelease.store import queries

if TYPE_CHECKING:
    from profilelease.storage.snapshots import Start, Taken

SLACK = 8  # snapshots past their time before a lease pays for removing them
_SKIPPED_NAMED = 10

Started = Callable[[], "Start"]  # waits for a call of `start` in another thread, and raises what that did


class Kept(NamedTuple):
    snapshot: Snapshot
    warning: str | None  # if the files turned out not to be fit for publishing


def start(holder: Holder) -> "Start":
    current = holder.profile.snapshot
    return holder.snapshots.start(holder.directory, parent=current.id if current else None)


def take(
    holder: Holder,
    reason: str,
    *,
    clean: bool,
    publish: bool = True,
    side: bool = False,
    progress: Progress | None = None,
    after_lease: Started | None = None,
) -> Kept:
    """The caller holds the directory lock, and no browser runs. `publish=False`: the files may not be sound.

    A guard that ends its lease cleanly gives `after_lease`. What has not changed since its launch is not checked again.
    """
    current = holder.profile.snapshot
    flaw = _reconcile(holder) if publish else None
    progress = holder.reporting(progress)
    taken = holder.snapshots.take_from(after_lease() if after_lease else start(holder), progress)
    if side or reason == retention.BEFORE_RESTORE:
        taken = _verified(holder, taken, progress)
    if publish and (flaw or not current or taken.id != current.id):  # the current one has passed already
        flaw = _damage(holder, only_changes=bool(after_lease)) or flaw
    publish = publish and not flaw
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
    outdated = holder.roams and copies.may_be_outdated(holder.profile)
    holder.commit(leases.save_snapshot, snapshot, publish and not side and not outdated)
    if snapshot.skipped and snapshot.skipped != (current and current.skipped):
        holder.commit(leases.record_event, "snapshot_incomplete", {"why": left_out(snapshot.skipped)})
    if warning := flaw and _not_sound(holder, flaw):
        holder.commit(leases.record_event, "snapshot_unsound", {"why": warning})
    return Kept(snapshot, warning)


def _reconcile(holder: Holder) -> str | None:
    """Returns why the jar or the cookies cannot be read. The files are worth keeping all the same."""
    try:
        holder.sealed_files.reconcile()
    except (InvalidInput, BrowserUnavailable) as error:
        return str(error)
    return None


def _verified(holder: Holder, taken: "Taken", progress: Progress | None) -> "Taken":
    """The files are about to be replaced, so packs that are shared with the parent are not taken on trust."""
    storage = holder.snapshots
    try:
        storage.verify(taken.id, progress)
    except InvalidInput:
        taken = storage.take(holder.directory, parent=None, progress=progress)
        storage.verify(taken.id, progress)
    return taken


def _damage(holder: Holder, *, only_changes: bool) -> str | None:
    checked_ns = 0
    with contextlib.suppress(OSError):
        checked_ns = directory_marker.written_ns(holder.directory) if only_changes else 0
    findings = inspect(holder.directory, deep=False, own_lock_held=True, checked_ns=checked_ns).findings
    return next((finding.text for finding in findings if finding.condition is Condition.DAMAGED), None)


def _not_sound(holder: Holder, flaw: str) -> str:
    where = ", and no other host can take it," if holder.roams else ""
    return (
        f"Profile '{holder.name}' is not sound. {flaw} Its files were kept as a snapshot, but it will not be "
        f"launched{where} until it is mended or restored. Next: {hints.command('snapshots', holder.name)}"
    )


def left_out(skipped: tuple[str, ...]) -> str:
    return (
        f"Snapshots follow no links, so they leave out {', '.join(map(repr, skipped))}. If the login "
        "is there, no snapshot has it: move the real files into the profile's directory."
    )


def take_if_possible(
    holder: Holder, reason: str, *, clean: bool, publish: bool = True, after_lease: Started | None = None
) -> str | None:
    """Returns a warning if it failed, or is not sound. The files then stay the newest, and no host gets older ones."""
    failure = None
    try:
        warning = take(holder, reason, clean=clean, publish=publish, after_lease=after_lease).warning
    except (StoreUnavailable, InvalidInput) as error:
        failure, warning = str(error), f"No snapshot was taken. {error}"
        holder.commit(leases.record_event, "snapshot_failed", {"why": failure})
    try:
        thin_out(holder, 0 if failure else SLACK)  # it may have failed for lack of room
    except (StoreUnavailable, InvalidInput) as error:
        if not failure:
            holder.commit(leases.record_event, "prune_failed", {"why": str(error)})
    trail_retention.trim_if_due(holder.fleet, holder.name, holder.token)
    return warning


def surplus(fleet: Fleet, profile: Profile) -> tuple[tuple[int, ...], set[str]]:
    """The numbers of the snapshots that retention lets go, and the ids that are still needed."""
    stored = queries.snapshots(fleet.store, profile.name)
    opened = [incident.opened_at for incident in trail_retention.open_incidents(fleet, profile)]
    kept = retention.keep_snapshots(stored, profile.snapshot, opened, fleet.store.now())
    needed = {stored[number].id for number in kept} | ({profile.snapshot.id} if profile.snapshot else set())
    return tuple(stored.keys() - kept), needed


def thin_out(holder: Holder, slack: int = 0) -> tuple[int, int]:
    """Apply retention if more than `slack` snapshots are past it. Returns their number and the bytes freed."""
    dropped, needed = surplus(holder.fleet, holder.profile)
    if len(dropped) <= slack:
        return 0, 0
    confirm = partial(holder.commit, leases.drop_snapshots, dropped)
    return len(dropped), holder.snapshots.collect(needed, older_than_s=0, confirm=confirm)
