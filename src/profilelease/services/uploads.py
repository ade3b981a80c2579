"""Giving a fleet what only this host has: files whose upload failed or that were given up for lost, or its whole store.

Run again, a migration goes on where it stopped.
"""

import contextlib
import os
from collections.abc import Callable

from msgspec import Struct

from profilelease.browsers.inspection import inspect
from profilelease.browsers.layout import lock_path
from profilelease.core import hints
from profilelease.core.change import Change, Situation
from profilelease.core.profiles import copies
from profilelease.core.records import Profile, Snapshot
from profilelease.host.locks import FileLock
from profilelease.protocol.errors import Busy, InvalidInput, ProfileLeaseError, StoreUnavailable
from profilelease.protocol.names import clip
from profilelease.services import local_copies
from profilelease.services.context import Fleet, open_blobs, slug
from profilelease.services.holder import LOCK_WAIT_S
from profilelease.services.leasing import maintenance, prepare
from profilelease.services.recovery import lapsed_leases
from profilelease.storage.blobs import Blobs
from profilelease.storage.install import finish_restore
from profilelease.storage.snapshots import Snapshots
from profilelease.store import queries, transfer

RETRY_AFTER_S = 30.0  # between two tries of a watch loop

Progress = Callable[[int, int], object]  # profiles done, profiles in all


def upload_all(fleet: Fleet, only: str | None = None, *, watching: bool = False) -> dict[str, str]:
    """Returns why, for each profile whose files still wait."""
    waiting, outage = {}, None
    for name in [only] if only else local_copies.unpublished(fleet):
        if watching and 0 <= local_copies.unpublished_age_s(fleet, name) < RETRY_AFTER_S:
            continue
        try:
            why = outage or _upload(fleet, name)
        except ProfileLeaseError as error:
            why = f"Its files on this host are not uploaded. {error}"
            outage = why if isinstance(error, StoreUnavailable) else None
        if why:
            waiting[name] = why
            with contextlib.suppress(FileNotFoundError):
                os.utime(local_copies.unpublished_path(fleet, name))
    return waiting


def give_up_host(fleet: Fleet, name: str, by: str, note: str) -> None:
    def rule(s: Situation) -> Change:
        if s.profile.lease or not copies.why_stuck_elsewhere(s.profile, fleet.host, fleet.shared):
            raise ProfileLeaseError(
                f"Profile '{name}' waits for no other host's upload. {hints.see(name)}", profile=name
            )
        return copies.give_up_host(s, clip(by), clip(note))

    fleet.store.update(name, rule)


def _upload(fleet: Fleet, name: str) -> str | None:
    s = fleet.store.read(name, or_blank=True)
    profile, copy = s.profile, s.profile.copy
    if profile.lease or profile.removed or not fleet.roams(profile):
        return None
    local_copies.check_storage(fleet)
    if copy and copy.host == fleet.host:
        return _publish(fleet, s)
    if local_copies.unpublished_path(fleet, name).exists():
        with contextlib.suppress(Busy), maintenance.unprepared_lease(fleet, name) as holder:
            maintenance.lock_directory(holder)
            prepare.keep_aside(fleet, holder)
    return copies.why_stuck_elsewhere(profile, fleet.host, fleet.shared)


def _publish(fleet: Fleet, s: Situation) -> str | None:
    """It takes no lease, which a profile kept for a task would refuse. An unchanged token stands in for one."""
    profile, name, directory = s.profile, s.profile.name, fleet.directory(s.profile)
    assert profile.copy
    if not local_copies.is_newest(fleet, profile):
        missing = (
            f"{directory} had its newest files, and is missing. Next: {hints.command('snapshots', name)}"
        )
        return None if profile.copy.published else missing
    with FileLock(lock_path(directory)) as lock:
        if not lock.acquire(LOCK_WAIT_S) or fleet.store.read(name).profile.token != profile.token:
            return None  # a lease has begun, and will upload them itself
        if not profile.copy.published:
            finish_restore(directory)
            diagnosis = inspect(directory, deep=True, own_lock_held=True)
            if not diagnosis.sound:
                return f"Its files are not uploaded. {diagnosis.explain()}"
            fleet.sealed_files(profile).reconcile()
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
            if fleet.store.update(name, lambda now: copies.publish_late(now, profile.token, snapshot)).empty:
                return None
        local_copies.note_published(fleet, name)
    return None


class Moved(Struct, frozen=True, kw_only=True):
    """What `migrate --json` reports."""

    database: str  # without user and password
    profiles: int
    snapshots: int  # copied by this run
    warnings: list[str]


def migrate(source: Fleet, url: str, snapshots: str | None, progress: Progress = lambda *_: None) -> Moved:
    if source.shared:
        raise InvalidInput(
            "This store is on PostgreSQL already. Point PROFILELEASE_DATABASE at the SQLite one."
        )
    if not url.startswith(("postgresql://", "postgres://")):
        raise InvalidInput("A store can only move to PostgreSQL. Write postgresql://user@host/database.")
    if not (snapshots := snapshots or source.settings.snapshots):
        raise InvalidInput(
            "Every host has to reach the snapshots. Add --snapshots s3://BUCKET/PREFIX, or a shared folder."
        )
    with (
        FileLock(source.home / "migrate.lock") as lock,
        Fleet(source.settings._replace(database=url, snapshots=snapshots)) as target,
    ):
        if not lock.try_acquire():
            raise Busy("Another `profilelease migrate` is moving this store. Wait for it.")
        return _Move(source, target, progress).run()


class _Move:
    def __init__(self, source: Fleet, target: Fleet, progress: Progress) -> None:
        from profilelease.store.postgres import PostgreSQL

        assert isinstance(target.store.database, PostgreSQL)
        self._source, self._target, self._progress = source, target, progress
        self._old, self._new = source.store.database, target.store.database
        self._place = self._new.place
        # The setting may name the new place already, while the snapshots are still in the home.
        self._storages: list[Blobs] = [source.blobs, open_blobs(source.settings._replace(snapshots=None))]
        self._tried: set[tuple[str, str]] = set()
        self._copied = 0
        self._warnings: list[str] = []

    def run(self) -> Moved:
        source, target = self._source, self._target
        facts = {"id": source.store_id, "key": source.key.fingerprint}
        reserved = target.store.fact("id") == source.store_id
        if (moved_to := source.store.fact(transfer.MOVED_TO)) and not reserved:
            raise InvalidInput(f"This store has moved to {moved_to}. Two fleets must not share its profiles.")
        if not moved_to:
            self._prepare(reserved, facts)
        if target.store.fact(transfer.ARRIVING) is not None:
            self._copy_snapshots()  # those taken since the first pass
            for table in transfer.tables(self._old):
                transfer.copy_table(self._old, self._new, table)
            for profile in self._profiles():
                if target.roams(profile) and profile.copy and not profile.copy.published:
                    local_copies.note_unpublished(target, profile.name)
            local_copies.check_storage(target)
            transfer.open_target(self._new)
        late = upload_all(target)
        self._warnings += [f"{name}: {why}" for name, why in late.items()]
        count = sum(not profile.removed for profile in self._profiles())
        return Moved(database=self._place, profiles=count, snapshots=self._copied, warnings=self._warnings)

    def _prepare(self, reserved: bool, facts: dict[str, str]) -> None:
        """All that can go wrong while the old store still works."""
        used = InvalidInput(f"{self._place} holds a store already. Give an empty database.")
        if self._new.query("SELECT 1 FROM profiles LIMIT 1"):
            raise used
        lapsed_leases.sweep(self._source)
        if busy := self._old.query("SELECT name FROM profiles WHERE host IS NOT NULL LIMIT 1"):
            raise Busy(f"Profile '{busy[0][0]}' is in use. Stop the workers, then try again.")
        self._target.blobs.put("probe/writable", b"")
        self._target.blobs.delete(["probe/writable"])
        self._copy_snapshots()
        if not (reserved or transfer.reserve(self._new, transfer.tables(self._old), facts)):
            raise used
        if not transfer.freeze(self._old, self._place):
            raise Busy("A lease has just begun. Stop the workers, then try again.")

    def _profiles(self) -> list[Profile]:
        """Removed ones too: their snapshots return with their names."""
        names = self._old.query("SELECT name FROM profiles ORDER BY name")
        return [self._source.store.read(name, or_blank=True).profile for (name,) in names]

    def _copy_snapshots(self) -> None:
        profiles = self._profiles()
        for done, profile in enumerate(profiles):
            self._progress(done, len(profiles))
            current = [profile.snapshot] if profile.snapshot else []
            for snapshot in (*current, *queries.snapshots(self._source.store, profile.name).values()):
                if (profile.name, snapshot.id) not in self._tried:
                    self._tried.add((profile.name, snapshot.id))
                    self._copy_snapshot(profile, snapshot.id)

    def _copy_snapshot(self, profile: Profile, snapshot_id: str) -> None:
        key, space, failures = self._source.key, slug(profile.name), []
        for blobs in self._storages:
            try:
                Snapshots(blobs, key, space).copy_to(Snapshots(self._target.blobs, key, space), snapshot_id)
            except InvalidInput as error:
                failures.append(error)
            else:
                self._copied += 1
                return
        # A damaged snapshot must not strand the whole store. The files themselves are still on this host.
        is_current = profile.snapshot and profile.snapshot.id == snapshot_id
        advice = f" Until it has a new one, only this host can use it: {hints.command('run', profile.name)} -- true"
        self._warnings.append(f"{profile.name}: {failures[0]}{advice if is_current else ''}")
