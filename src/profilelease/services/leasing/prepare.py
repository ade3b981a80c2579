"""Between a grant and its use: the directory lock, the newest files, and the check before launch."""

from collections.abc import Callable

from profilelease.browsers import compatibility, native_locks
from profilelease.browsers.builds import Build, find_browser, identify_build
from profilelease.browsers.inspection import inspect
from profilelease.browsers.layout import OWN_FOLDER, family_of
from profilelease.core.cookies import Jar
from profilelease.core.leasing import leases
from profilelease.core.leasing.admission import LeaseRequest
from profilelease.core.profiles import copies
from profilelease.core.profiles.copies import Marker
from profilelease.core.records import Condition, DirectoryLock, Profile
from profilelease.host import process
from profilelease.host.files import make_private_dir
from profilelease.protocol.errors import BrowserUnavailable, Busy, InvalidInput, StoreUnavailable
from profilelease.services import directory_marker, local_copies, snapshotting
from profilelease.services.context import Fleet
from profilelease.services.holder import LOCK_WAIT_S, Holder
from profilelease.storage.install import finish_restore


class Unsound(Exception):
    """The directory needs a person."""


def check_reachable(fleet: Fleet, profile: Profile) -> None:
    """What can be refused before any grant, so that nothing changes."""
    name, directory, copy = profile.name, fleet.directory(profile), profile.copy
    marker = directory_marker.read_marker(directory)
    if why := copies.why_stuck_elsewhere(profile, fleet.host, fleet.shared):
        raise Busy(f"Profile '{name}' cannot come to this host. {why}", profile=name)
    elsewhere = fleet.shared and copy is not None and copy.host != fleet.host
    if elsewhere and not fleet.roams(profile) and not local_copies.is_newest(fleet, profile):
        raise Busy(f"Profile '{name}' lives in {directory} on another host. Run this there.", profile=name)
    directory_marker.check_store(directory, marker, fleet.store_id)
    directory_marker.check_usable(directory)
    if fleet.roams(profile):
        local_copies.check_storage(fleet)
    local_copies.check_none_forgotten(fleet, profile, marker)
    if directory.is_dir() and (pid := native_locks.holder(directory)) is not None:
        raise Busy(
            f"Profile '{name}' is open in {process.describe(pid)}, outside any lease. Wait until that closes.",
            profile=name,
        )


def choose_browser(fleet: Fleet, profile: Profile) -> Build | None:
    """None for a Firefox directory with no pinned browser: its worker launches one."""
    directory = fleet.directory(profile)
    if not profile.options.browser and directory.is_dir() and family_of(directory) == "firefox":
        return None
    return identify_build(
        find_browser(profile.options.browser or fleet.settings.browser), fleet.home / "cache"
    )


def check_approvable(build: Build | None, profile: Profile, request: LeaseRequest) -> None:
    """Only Chromium can hold a write. With Firefox, every payment would leave with nobody asked."""
    needed = request.kind.policy.has_task and (request.terms.approve or profile.options.approve)
    if needed and not (build and build.family == "chromium"):
        text = (
            f"Profile '{profile.name}' uses Firefox, whose writes cannot be held for approval. Use a Chromium "
            "profile, or do without approve and without a floor."
        )
        raise InvalidInput(text, profile=profile.name, for_token=text)


def lock_and_update(
    holder: Holder, check: Callable[[Holder, str], None] | None = None, *, fetch: bool = True
) -> None:
    """Lock the directory, bring it up to date, let `check` refuse it, and record the directory lock."""
    fleet, profile, directory = holder.fleet, holder.profile, holder.directory
    marker = directory_marker.read_marker(directory)
    outdated = local_copies.is_outdated(fleet, profile)
    if check and copies.is_lost(profile, outdated=outdated, present=directory.is_dir()):
        raise Unsound(f"{directory} is missing.")
    try:
        make_private_dir(directory)
        if not holder.lock.acquire(LOCK_WAIT_S):
            raise Busy(
                f"A process of an earlier lease still holds {directory}. Next: profilelease doctor DIR"
            )
        holder.commit(leases.check_token)
        finish_restore(directory)
        if outdated and fetch:
            _fetch(fleet, holder, marker)
        key_store = compatibility.key_store_of(directory, profile.key_store)
        if check:
            check(holder, key_store)
        lock_id = directory_marker.assign_lock_id(holder.lock)
        _write_receipts(fleet, holder)
    except OSError as error:
        raise StoreUnavailable(
            f"Cannot use {directory}: {error.strerror}. Fix that, then try again."
        ) from error
    holder.commit(leases.record_lock, DirectoryLock(str(directory), lock_id), key_store)


def check_before_launch(build: Build | None, holder: Holder, key_store: str) -> None:
    """Refuse, with the directory untouched, any launch that would destroy the login."""
    directory = holder.directory
    diagnosis = inspect(directory, deep=False, own_lock_held=True)
    if diagnosis.condition is Condition.IN_USE:
        raise Busy(f"Profile '{holder.name}' is in use outside any lease. {diagnosis.explain()}")
    if any(finding.code == "disk_full" for finding in diagnosis.findings):
        raise StoreUnavailable(diagnosis.explain())
    if not diagnosis.sound:
        raise Unsound(diagnosis.explain())
    if build:
        profile = holder.profile
        chosen = bool(profile.options.browser) and profile.pin_vouches
        compatibility.check_launch(directory, build, key_store=key_store, brand=profile.brand, chosen=chosen)
    try:
        holder.sealed_files.jar()
    except InvalidInput as error:
        raise BrowserUnavailable(str(error)) from error
    if diagnosis.family and holder.profile.snapshot is None:
        snapshotting.take_if_possible(holder, "first use", clean=diagnosis.condition is Condition.FREE)
    if diagnosis.condition is Condition.STALE:
        holder.commit(leases.record_event, "locks_moved", {"locks": diagnosis.native_locks})
        native_locks.move_aside(directory)


def keep_aside(fleet: Fleet, holder: Holder) -> None:
    """Save files that the profile has moved on from, but that no snapshot has. The caller holds the lock."""
    if any(path.name != OWN_FOLDER for path in holder.directory.iterdir()):
        snapshotting.take(holder, "left on a lost host", clean=False, publish=False, side=True)
    if jar := own_jar(holder):  # it may have a cookie that never left this host
        sealed = holder.sealed_files.seal(jar)
        holder.roaming_files.put_jar(jar.token, jar.sequence, sealed)
    local_copies.note_published(fleet, holder.name)


def own_jar(holder: Holder) -> Jar | None:
    try:
        return holder.sealed_files.jar()
    except InvalidInput:
        return None


def _write_receipts(fleet: Fleet, holder: Holder) -> None:
    name, receipt = holder.name, holder.receipt
    if holder.roams:
        holder.roaming_files.put_receipt(receipt, holder.lease.owner.label)
        local_copies.note_unpublished(fleet, name)
    directory_marker.write_marker(
        holder.directory, Marker(fleet.store_id, name, receipt.token, receipt.version, receipt.at)
    )


def _fetch(fleet: Fleet, holder: Holder, marker: Marker | None) -> None:
    name, snapshot = holder.name, holder.profile.snapshot
    if local_copies.unpublished_path(fleet, name).exists() or (
        marker and local_copies.is_forgotten(fleet, name, marker.receipt)
    ):
        keep_aside(fleet, holder)
    if snapshot:
        fetched_bytes = holder.snapshots.restore(snapshot.id, holder.directory, holder.reporting())
        holder.commit(leases.record_event, "fetched", {"id": snapshot.id, "bytes": fetched_bytes})
    sealed_files = holder.sealed_files
    sealed_files.adopt(copies.newest_jar(snapshot, sealed_files.jar(), holder.shared_jars()))
