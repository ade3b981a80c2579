"""Uploading what only this host has: files whose upload failed, and files from before it was given up for lost."""

import contextlib
import time

from profilelease.browsers.layout import lock_path
from profilelease.core import hints, roaming
from profilelease.core.change import Situation
from profilelease.core.errors import Busy, ProfileLeaseError, StoreUnavailable
from profilelease.core.health import Condition
from profilelease.core.records import Snapshot
from profilelease.fleet import copies, directories, errands, seating
from profilelease.fleet.fleet import Fleet
from profilelease.fleet.recovery import Report
from profilelease.host.locks import FileLock

RETRY_AFTER_S = 30.0  # for a watcher, which has recoveries to attend to


def upload_all(fleet: Fleet, *, watching: bool) -> dict[str, Report]:
    reports, outage = {}, None
    for name in copies.flagged(fleet):
        flag = copies.flag_path(fleet, name)
        with contextlib.suppress(FileNotFoundError):  # its lease has just ended
            if watching and 0 <= time.time() - flag.stat().st_mtime < RETRY_AFTER_S:
                continue
            try:
                reports[name] = outage or upload(fleet, name)
            except ProfileLeaseError as error:
                reports[name] = Report(waiting=f"Its files on this host are not uploaded. {error}")
                outage = reports[name] if isinstance(error, StoreUnavailable) else None
            if reports[name].waiting:
                with flag.open("r+b") as file:  # unlike `touch`, this cannot bring a removed flag back
                    file.write(name.encode())
    return {name: report for name, report in reports.items() if any(report)}


def upload(fleet: Fleet, name: str) -> Report:
    s = fleet.store.read(name, or_blank=True)
    profile, copy = s.profile, s.profile.copy
    if profile.lease or profile.removed or not fleet.roams(profile):
        return Report()
    if copy and copy.host == fleet.host:
        return _publish(fleet, s)
    if copies.flag_path(fleet, name).exists():
        with contextlib.suppress(Busy), errands.errand(fleet, name) as tenure:
            errands.lock_directory(tenure)
            seating.keep_aside(tenure)
    return Report(waiting=seating.stuck_elsewhere(fleet, profile))


def _publish(fleet: Fleet, s: Situation) -> Report:
    """It takes no lease, which a profile kept for a task would refuse. An unchanged token stands in for one."""
    from profilelease.backups.install import settle
    from profilelease.browsers.inspection import inspect

    profile, name, directory = s.profile, s.profile.name, fleet.directory(s.profile)
    assert profile.copy
    if not copies.is_current(fleet, profile, directories.read_marker(directory)):
        missing = (
            f"{directory} had its newest files, and is missing. Next: {hints.command('snapshots', name)}"
        )
        return Report(waiting=None if profile.copy.published else missing)
    with FileLock(lock_path(directory)) as lock:
        if not lock.acquire(seating.LOCK_WAIT_S) or fleet.store.read(name).profile.token != profile.token:
            return Report()  # a lease has begun, and will upload them itself
        if not profile.copy.published:
            settle(directory)
            diagnosis = inspect(directory, deep=True, own_lock_held=True)
            if diagnosis.condition not in (Condition.FREE, Condition.STALE):
                return Report(waiting=f"Its files are not uploaded. {seating.explain(diagnosis)}")
            fleet.vault(profile).reconcile()
            taken = fleet.snapshots(name).take(
                directory, parent=profile.snapshot.id if profile.snapshot else None
            )
            snapshot = Snapshot(
                id=taken.id,
                clean=False,  # how its last browser ended is no longer known
                reason="uploaded late",
                files=taken.files,
                size_bytes=taken.size_bytes,
                added_bytes=taken.added_bytes,
            )
            if fleet.store.update(name, lambda now: roaming.publish_late(now, profile.token, snapshot)).empty:
                return Report()
        copies.unflag(fleet, name)
    return Report()
