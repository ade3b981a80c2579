"""What a person does with a profile's past: put it back to a snapshot, which recovery never does, or prune it."""

import contextlib
import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from profilelease.browsers.inspection import inspect, possible_holders
from profilelease.browsers.layout import OWN_FOLDER
from profilelease.core import hints
from profilelease.core.leasing import leases
from profilelease.core.logins import login_status
from profilelease.core.profiles import copies, retention
from profilelease.core.records import Condition, Profile, Snapshot
from profilelease.core.states import State
from profilelease.host.files import make_private_dir, sync_dir
from profilelease.protocol.errors import Busy, InvalidInput, StoreUnavailable, UnknownProfile
from profilelease.protocol.names import clip
from profilelease.services import directory_marker, local_copies, snapshotting, trail_retention
from profilelease.services.context import Fleet
from profilelease.services.holder import Holder, Progress
from profilelease.services.leasing import maintenance, prepare
from profilelease.storage.crypto import Key
from profilelease.storage.jar import SealedFiles
from profilelease.store import queries


class Restoration(Struct, frozen=True, kw_only=True):
    """What `restore --json` reports."""

    profile: str
    id: str
    replaced: str | None  # the snapshot that holds the files as they were; None if there were none
    state: State
    warnings: list[str]


def restore(
    fleet: Fleet, name: str, snapshot_id: str, progress: Progress | None = None, *, by: str | None = None
) -> Restoration:
    """`progress` counts up once for each stage: verifying, keeping and restoring."""
    chosen, is_former = _find(fleet, name, snapshot_id)
    fleet.snapshots(name)  # a wrong key is refused here
    with maintenance.unprepared_lease(fleet, name, partial(_check_place, fleet)) as holder:
        try:
            outdated, replaced = local_copies.is_outdated(fleet, holder.profile), None
            if outdated or holder.directory.is_dir():
                replaced = _keep_present_files(holder, chosen, progress, outdated=outdated)
                _write(holder, fleet.key, chosen, holder.directory, progress)
            else:
                _recreate(holder, fleet.key, chosen, progress)
        except OSError as error:
            raise StoreUnavailable(
                f"Cannot restore {holder.directory}: {error.strerror}. Fix that, then try again.",
                profile=name,
            ) from error
        prepare.lock_and_update(holder, fetch=False)
        holder.commit(leases.record_event, "restored", {"id": chosen.id, "replaced": replaced, "by": by})
        holder.commit(leases.fenced(login_status.forget_status), "A snapshot was restored.")
        warnings = _publish(holder, chosen)
    if is_former:
        warnings.append(
            "This snapshot is of a removed profile that had this name. It may hold another account."
        )
    return Restoration(
        profile=name, id=chosen.id, replaced=replaced, state=holder.profile.state, warnings=warnings
    )


def _find(fleet: Fleet, name: str, snapshot_id: str) -> tuple[Snapshot, bool]:
    """The snapshot, and whether it is of a former profile with this name."""
    profile = fleet.store.read(name).profile
    for number, snapshot in queries.snapshots(fleet.store, name).items():
        if snapshot.id == snapshot_id.strip().lower():
            return snapshot, number <= profile.inherited_version
    raise InvalidInput(
        f"Profile '{name}' has no snapshot '{clip(snapshot_id)}'. Next: {hints.command('snapshots', name)}",
        profile=name,
    )


def _check_place(fleet: Fleet, profile: Profile) -> None:
    if fleet.roams(profile):  # any host will do, wherever its newest files are
        local_copies.check_none_forgotten(
            fleet, profile, directory_marker.read_marker(fleet.directory(profile))
        )
    else:
        prepare.check_reachable(fleet, profile)


def _keep_present_files(
    holder: Holder, chosen: Snapshot, progress: Progress | None, *, outdated: bool
) -> str | None:
    """Verify `chosen`, lock the directory, and return the snapshot that holds what is to be replaced."""
    holder.snapshots.verify(chosen.id, holder.reporting(progress))
    if outdated:  # this host may have no copy
        make_private_dir(holder.directory)
    maintenance.lock_directory(holder)
    diagnosis = inspect(holder.directory, deep=False, own_lock_held=True)
    _refuse_if_held(holder)
    sound = diagnosis.sound and _jar_opens(holder)
    replaced = None
    if any(path.name != OWN_FOLDER for path in holder.directory.iterdir()):
        replaced = snapshotting.take(
            holder,
            retention.BEFORE_RESTORE,
            clean=sound and diagnosis.condition is Condition.FREE,
            publish=sound,
            side=outdated,
            progress=progress,
        ).snapshot.id
    return (_keep_newer_cookies(holder) if outdated else None) or replaced


def _recreate(holder: Holder, key: Key, chosen: Snapshot, progress: Progress | None) -> None:
    """An empty directory would pass for a new profile, so a missing one comes back whole or not at all.

    Building the draft verifies every byte, and nothing is touched before that, so the packs are read once.
    """
    draft = holder.directory.with_name(f".{holder.directory.name}.profilelease-return")
    try:
        _write(holder, key, chosen, draft, progress)
    except InvalidInput:
        shutil.rmtree(draft, ignore_errors=True)
        raise
    os.rename(draft, holder.directory)
    sync_dir(holder.directory.parent)


def _write(holder: Holder, key: Key, chosen: Snapshot, directory: Path, progress: Progress | None) -> None:
    def finish(draft: Path) -> None:
        # In the draft, or a kill could leave files that look newer than their jar, and outvote its cookies.
        with contextlib.suppress(InvalidInput):  # a broken jar comes back as it was, and is reported
            SealedFiles(draft, key).adopt()
        _refuse_if_held(holder)
        holder.commit(leases.check_token)

    holder.snapshots.restore(chosen.id, directory, holder.reporting(progress), reread=True, finish=finish)


def _refuse_if_held(holder: Holder) -> None:
    if held := possible_holders(holder.directory):
        raise Busy(
            f"Profile '{holder.name}' was not restored. {held[0].text} {held[0].advice}", profile=holder.name
        )


def _jar_opens(holder: Holder) -> bool:
    try:
        holder.sealed_files.jar()
    except InvalidInput:
        return False
    return True


def _keep_newer_cookies(holder: Holder) -> str | None:
    """A lost host may have shared cookies that no snapshot holds. They are replaced too."""
    last = holder.profile.snapshot
    if not (last and (jar := copies.newest_jar(last, None, holder.shared_jars()))):
        return None
    with contextlib.suppress(InvalidInput):  # that it is corrupt may be the reason for this restore
        holder.snapshots.restore(last.id, holder.directory, holder.reporting())
    holder.sealed_files.adopt(copies.newest_jar(last, prepare.own_jar(holder), [jar]))
    return snapshotting.take(
        holder, retention.BEFORE_RESTORE, clean=False, publish=False, side=True
    ).snapshot.id


def _publish(holder: Holder, chosen: Snapshot) -> list[str]:
    """Make it the profile's current snapshot, unless it is damaged. Returns what a person should know."""
    warnings = [snapshotting.left_out(chosen.skipped)] if chosen.skipped else []
    diagnosis = inspect(holder.directory, deep=True, own_lock_held=True)
    if diagnosis.condition is Condition.DAMAGED:
        return [*warnings, f"This snapshot is of a damaged profile. {diagnosis.explain()}"]
    if not _jar_opens(holder):
        return [*warnings, "This snapshot's cookie jar is corrupt. Restore an older one."]
    holder.commit(leases.save_snapshot, replace(chosen, reason="restored", side=False, added_bytes=0), True)
    with contextlib.suppress(StoreUnavailable, InvalidInput):  # the next lease tries again
        snapshotting.thin_out(holder, snapshotting.SLACK)
    return warnings


class Pruned(Struct, kw_only=True):
    """What `prune --json` reports."""

    snapshots: int = 0
    freed_bytes: int = 0  # of snapshot storage
    screenshots: int = 0
    events: int = 0
    tasks: int = 0
    checkpoints: int = 0  # of finished tasks, which lost their large data
    busy: list[str] = []  # profiles whose snapshots were left, because someone else has their lease


def prune(
    fleet: Fleet, name: str | None, days: float, progress: Callable[[int, int], object] | None = None
) -> Pruned:
    """Apply retention now, where leases apply it as they go."""
    situations = [fleet.store.read(name)] if name else queries.all_profiles(fleet.store)
    names, total = [s.profile.name for s in situations], Pruned()
    for done, each in enumerate(names, 1):
        # First: it needs no lease, and makes room in a full store.
        trimmed = trail_retention.trim(fleet, each, days)
        total.events += trimmed.events
        total.screenshots += trimmed.screenshots
        total.tasks += trimmed.tasks
        total.checkpoints += trimmed.checkpoints
        try:
            dropped, freed_bytes = _thin_out(fleet, each)
            total.snapshots += dropped
            total.freed_bytes += freed_bytes
        except Busy:
            total.busy.append(each)
        except UnknownProfile:
            pass  # removed meanwhile
        if progress:
            progress(done, len(names))
    return total


def _thin_out(fleet: Fleet, name: str) -> tuple[int, int]:
    profile = fleet.store.read(name).profile
    if not snapshotting.surplus(fleet, profile)[0]:
        return 0, 0
    if profile.lease:  # even a lapsed one: recovery may end processes, which is no job for housekeeping
        raise Busy(f"Profile '{name}' has a lease.")
    with maintenance.unprepared_lease(fleet, name) as holder:
        return snapshotting.thin_out(holder)
