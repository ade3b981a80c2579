"""Between a grant and its use: the kernel lock, the newest files, and the check before launch."""

from collections.abc import Callable
from pathlib import Path

from profilelease.browsers import compatibility, native_locks
from profilelease.browsers.builds import Build, find_browser, identify_build
from profilelease.browsers.inspection import inspect
from profilelease.browsers.layout import OWN_FOLDER, family_of
from profilelease.core import hints, leases
from profilelease.core.errors import BrowserUnavailable, Busy, InvalidInput, StoreUnavailable
from profilelease.core.health import Condition, Diagnosis
from profilelease.core.records import Profile, Seat
from profilelease.fleet import directories, snapshots
from profilelease.fleet.directories import Marker
from profilelease.fleet.fleet import Fleet
from profilelease.fleet.tenure import Tenure
from profilelease.host import process
from profilelease.host.files import make_private_dir
from profilelease.store import queries

LOCK_WAIT_S = 2.0  # the last owner lets go just after its release


class Unsound(Exception):
    """The directory needs a person."""


def check_reachable(fleet: Fleet, profile: Profile) -> None:
    """What can be refused before any grant, so that nothing changes."""
    name, directory, copy = profile.name, fleet.directory(profile), profile.copy
    marker = directories.read_marker(directory)
    elsewhere = fleet.shared and copy is not None and copy.host != fleet.host
    if copy and elsewhere and fleet.roams(profile) and not copy.published:
        raise Busy(
            f"The newest files of '{name}' are on another host, which could not upload them. Run "
            f"`{hints.command('recover', name)}` there.",
            profile=name,
        )
    if copy and elsewhere and not fleet.roams(profile) and not _is_current(fleet, profile, marker):
        raise Busy(f"Profile '{name}' lives in {directory} on another host. Run this there.", profile=name)
    directories.check_store(directory, marker, fleet.store_id)
    directories.check_usable(directory)
    if directory.is_dir() and (pid := native_locks.holder(directory)) is not None:
        raise Busy(
            f"Profile '{name}' is open in {process.describe(pid)}, outside any lease. Close that browser.",
            profile=name,
        )


def choose_browser(fleet: Fleet, profile: Profile) -> Build | None:
    """None for a Firefox directory with no pinned browser: its worker launches one."""
    directory = fleet.directory(profile)
    if not profile.options.browser and directory.is_dir() and family_of(directory) == "firefox":
        return None
    make_private_dir(fleet.home / "cache")
    return identify_build(
        find_browser(profile.options.browser or fleet.settings.browser), fleet.home / "cache"
    )


def sit_down(tenure: Tenure, vet: Callable[[Tenure, str], None] | None = None, *, fetch: bool = True) -> None:
    """Lock the directory, bring it up to date, let `vet` refuse it, and record the seat."""
    fleet, profile, directory = tenure.fleet, tenure.profile, tenure.directory
    marker = directories.read_marker(directory)
    if marker and marker.profile == profile.name and marker.token >= tenure.token:
        raise StoreUnavailable(
            f"{directory} was used with token {marker.token}, but the store is back at {tenure.token}: it has "
            "lost commits, and may have forgotten finished tasks. See 'Failover' in the deployment guide."
        )
    stale = fleet.roams(profile) and not _is_current(fleet, profile, marker)
    is_lost = profile.copy and not profile.copy.published if stale else not directory.is_dir()
    if is_lost and vet and (profile.copy or profile.options.directory):
        raise Unsound(f"{directory} is missing.")
    try:
        make_private_dir(directory)
        if not tenure.lock.acquire(LOCK_WAIT_S):
            raise Busy(
                f"A process of an earlier lease still holds {directory}. Next: profilelease doctor DIR"
            )
        tenure.write(leases.check_token)
        _settle_restore(directory)
        if stale and fetch:
            _fetch(tenure, marker)
        key_store = profile.key_store or compatibility.key_store_of(directory)
        if vet:
            vet(tenure, key_store)
        lock_id = directories.name_lock(tenure.lock)
        directories.write_marker(directory, Marker(fleet.store_id, profile.name, tenure.token))
    except OSError as error:
        raise StoreUnavailable(
            f"Cannot use {directory}: {error.strerror}. Fix that, then try again."
        ) from error
    tenure.write(leases.take_seat, Seat(str(directory), lock_id), key_store)


def check_before_launch(build: Build | None, tenure: Tenure, key_store: str) -> None:
    """Refuse, with the directory untouched, any launch that would destroy the login."""
    directory = tenure.directory
    diagnosis = inspect(directory, deep=False, own_lock_held=True)
    if diagnosis.condition is Condition.IN_USE:
        raise Busy(f"Profile '{tenure.name}' is in use outside any lease. {explain(diagnosis)}")
    if any(finding.code == "disk_full" for finding in diagnosis.findings):
        raise StoreUnavailable(explain(diagnosis))
    if diagnosis.condition not in (Condition.FREE, Condition.STALE):
        raise Unsound(explain(diagnosis))
    if build:
        compatibility.check_launch(directory, build, key_store=key_store, brand=tenure.profile.brand)
    try:
        tenure.fleet.vault(tenure.profile).jar()
    except InvalidInput as error:
        raise BrowserUnavailable(str(error)) from error
    if diagnosis.family and tenure.profile.snapshot is None:
        snapshots.take_if_possible(tenure, "first use", clean=diagnosis.condition is Condition.FREE)
    if diagnosis.condition is Condition.STALE:
        tenure.write(leases.record_event, "locks_moved", {"locks": diagnosis.native_locks})
        native_locks.move_aside(directory)


def explain(diagnosis: Diagnosis) -> str:
    """The findings behind the diagnosis, as sentences."""
    decisive = [f for f in diagnosis.findings if f.condition is diagnosis.condition]
    return " ".join(f"{finding.text} {finding.advice}".strip() for finding in decisive[:3])


def _is_current(fleet: Fleet, profile: Profile, marker: Marker | None) -> bool:
    """Are this host's files the profile's newest?"""
    copy = profile.copy
    if copy is None or marker is None or marker.store != fleet.store_id or marker.profile != profile.name:
        return False
    return marker.token >= copy.token and (copy.host == fleet.host or not fleet.roams(profile))


def _settle_restore(directory: Path) -> None:
    from profilelease.backups.install import settle

    settle(directory)


def _fetch(tenure: Tenure, marker: Marker | None) -> None:
    fleet, profile = tenure.fleet, tenure.profile
    lost = marker and queries.incident_of_lease(fleet.store, profile.name, marker.token)
    has_files = any(path.name != OWN_FOLDER for path in tenure.directory.iterdir())
    if has_files and lost and lost.evidence.storage_went_back_s is not None:
        snapshots.take(tenure, "left on a lost host", clean=False, publish=False, side=True)
    vault, jar = fleet.vault(profile), None
    if profile.snapshot:
        restored = fleet.snapshots(profile.name).restore(profile.snapshot.id, tenure.directory)
        tenure.write(
            leases.record_event, "fetched", {"id": profile.snapshot.id, "bytes": restored.fetched_bytes}
        )
    if sealed := queries.sealed_jar(fleet.store, profile.name):
        jar = vault.open_jar(sealed)
    newer = jar and (profile.snapshot is None or jar.token > profile.snapshot.token)
    vault.adopt(jar if newer else None)
