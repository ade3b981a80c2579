"""What `snapshots --json` and the HTTP API report. The shape is public: add fields, never change one."""

from collections import Counter
from datetime import datetime

from msgspec import Struct

from profilelease.core.records import LoginStatus
from profilelease.fleet.context import Fleet
from profilelease.fleet.reporting.views import moment
from profilelease.store import queries


class SnapshotView(Struct, frozen=True, kw_only=True):
    id: str
    at: datetime
    token: int
    clean: bool  # False: taken after a crash, or of files that were not sound
    reason: str
    current: bool  # the one that the next snapshot builds on, and that another host would fetch
    former: bool  # of a removed profile that had this name and another directory
    identical: bool  # another in the list has the same content, and so the same id
    files: int
    size_bytes: int
    added_bytes: int
    skipped: tuple[str, ...]
    login: LoginStatus  # what a check found on these files


def list_snapshots(fleet: Fleet, name: str) -> list[SnapshotView]:
    """Newest first."""
    profile, numbered = fleet.store.read(name).profile, queries.snapshots(fleet.store, name)
    current, stored = profile.snapshot, numbered.values()
    copies = Counter(snapshot.id for snapshot in stored)
    in_use = next((snapshot for snapshot in stored if current and snapshot.id == current.id), None)
    return [
        SnapshotView(
            id=snapshot.id,
            at=moment(snapshot.at),
            token=snapshot.token,
            clean=snapshot.clean,
            reason=snapshot.reason,
            current=snapshot is in_use,
            former=number <= profile.inherited_version,
            identical=copies[snapshot.id] > 1,
            files=snapshot.files,
            size_bytes=snapshot.size_bytes,
            added_bytes=snapshot.added_bytes,
            skipped=snapshot.skipped,
            login=snapshot.checked,
        )
        for number, snapshot in numbered.items()
    ]


def newest_with_login(fleet: Fleet, name: str) -> SnapshotView | None:
    """The one to offer in place of damaged files."""
    own = (each for each in list_snapshots(fleet, name) if each.clean and not each.former)
    return next((each for each in own if each.login is LoginStatus.OK), None)
