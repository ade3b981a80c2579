"""A person puts a profile back to one of its snapshots. Recovery never does.

The lease records its directory lock only once the new files are in place. Until then this host's files do not count as
the profile's newest, so a restore that fails or is killed publishes nothing.
"""

import contextlib
import os
import shutil
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from profilelease.backups.crypto import Key
from profilelease.backups.jar import SealedFiles
from profilelease.browsers.inspection import inspect, possible_holders
from profilelease.browsers.layout import OWN_FOLDER
from profilelease.core import copies, hints, leases, logins, retention
from profilelease.core.errors import Busy, InvalidInput, StoreUnavailable
from profilelease.core.names import clip
from profilelease.core.records import Condition, Profile, Snapshot
from profilelease.core.states import State
from profilelease.fleet import directory_marker, local_copies
from profilelease.fleet.context import Fleet
from profilelease.fleet.holding.holder import Holder, Progress
from profilelease.fleet.lease import maintenance, prepare
from profilelease.fleet.snapshots import taking
from profilelease.host.files import make_private_dir, sync_dir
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
        holder.commit(leases.fenced(logins.forget_status), "A snapshot was restored.")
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
        replaced = taking.take(
            holder,
            retention.BEFORE_RESTORE,
            clean=sound and diagnosis.condition is Condition.FREE,
            publish=sound,
            side=outdated,
            progress=progress,
        ).id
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
    last, sealed_files = holder.profile.snapshot, holder.sealed_files
    if not (last and (jar := copies.newest_jar(last, None, holder.shared_jars()))):
        return None
    with contextlib.suppress(InvalidInput):  # that it is corrupt may be the reason for this restore
        holder.snapshots.restore(last.id, holder.directory, holder.reporting())
    own = sealed_files.jar() if _jar_opens(holder) else None
    sealed_files.adopt(copies.newest_jar(last, own, [jar]))
    return taking.take(holder, retention.BEFORE_RESTORE, clean=False, publish=False, side=True).id


def _publish(holder: Holder, chosen: Snapshot) -> list[str]:
    """Make it the profile's current snapshot, unless it is damaged. Returns what a person should know."""
    warnings = [taking.left_out(chosen.skipped)] if chosen.skipped else []
    diagnosis = inspect(holder.directory, deep=True, own_lock_held=True)
    if diagnosis.condition is Condition.DAMAGED:
        return [*warnings, f"This snapshot is of a damaged profile. {diagnosis.explain()}"]
    if not _jar_opens(holder):
        return [*warnings, "This snapshot's cookie jar is corrupt. Restore an older one."]
    holder.commit(leases.save_snapshot, replace(chosen, reason="restored", side=False, added_bytes=0), True)
    with contextlib.suppress(StoreUnavailable, InvalidInput):  # the next lease tries again
        taking.thin_out(holder, taking.SLACK)
    return warnings
