"""Which copy of a profile's files is the newest, where a lease's files are, and how that changes with no lease."""

from collections.abc import Iterable
from enum import Enum, auto

from msgspec import Struct
from msgspec.structs import replace

from profilelease.core import hints
from profilelease.core.change import Change, Situation
from profilelease.core.cookies import Jar
from profilelease.core.records import Condition, Copy, Incident, Profile, Snapshot
from profilelease.protocol.errors import Busy


class Receipt(Struct, frozen=True, order=True):
    """Names one commit. A store that has lost it may give out the same token and version, but not its time."""

    token: int
    version: int
    at: float


class Marker(Struct, frozen=True):
    """What a directory says of itself. Its field names are part of the stored format."""

    store: str
    profile: str
    token: int  # of the last lease that used these files
    version: int = 0  # and of that lease's grant, with its time
    granted_at: float = 0.0

    @property
    def receipt(self) -> Receipt:
        return Receipt(self.token, self.version, self.granted_at)


class Here(Struct, frozen=True, kw_only=True):
    """The host that asks, and what it has in the place of one profile's directory."""

    host: str
    boot_id: str
    shared: bool  # do other hosts use the store too?
    lock_id: str | None = None  # of the directory lock, if there is one


class Reach(Enum):
    """Where a lease's files are."""

    HERE = auto()
    SNAPSHOT = auto()  # on another host, but the profile roams
    ELSEWHERE = auto()


def roams(profile: Profile, shared: bool) -> bool:
    return shared and profile.options.directory is None


def reach(profile: Profile, here: Here) -> Reach:
    lease = profile.lease
    assert lease
    same_lock = lease.directory_lock and lease.directory_lock.lock_id == here.lock_id
    if same_lock or lease.owner.host == here.host or not here.shared:
        return Reach.HERE
    return Reach.SNAPSHOT if roams(profile, here.shared) or not lease.directory_lock else Reach.ELSEWHERE


def is_newest(profile: Profile, here: Here, marker: Marker | None, store_id: str) -> bool:
    """Are the files that bear `marker` the profile's newest?"""
    copy = profile.copy
    if copy is None or marker is None or marker.store != store_id or marker.profile != profile.name:
        return False
    # Two hosts may mount one pinned directory. A copy of it has the marker too, but another lock.
    same_directory = not roams(profile, here.shared) and copy.lock_id in (None, here.lock_id)
    return (copy.host == here.host or same_directory) and marker.token >= copy.token


def is_lost(profile: Profile, *, outdated: bool, present: bool) -> bool:
    """Would a launch here start without files that the profile is known to have?"""
    if outdated:  # a roaming profile, which is then fetched
        return profile.copy is not None and not profile.copy.published
    return not present and bool(profile.copy or profile.options.directory)


def may_be_outdated(profile: Profile) -> bool:
    """Until a lease has its directory lock, a roaming profile's files may be those of an earlier lease."""
    locked = profile.lease and profile.lease.directory_lock
    return profile.snapshot is not None and not locked


def why_stuck_elsewhere(profile: Profile, host: str, shared: bool) -> str | None:
    """What to tell a person, if only another host has a roaming profile's newest files."""
    name, copy = profile.name, profile.copy
    if not roams(profile, shared) or copy is None or copy.published or copy.host == host:
        return None
    return (
        f"Its newest files are only on the host of {copy.owner or 'its last lease'}, which could not upload "
        f"them. Run `{hints.command('recover', name)}` there. If that host is gone for good: "
        f"{hints.command('give-up-host', name)}"
    )


def verdict_needs_own_host(profile: Profile, incident: Incident) -> bool:
    """Must a host that can see the directory give the verdict? Not once a later lease has published it."""
    copy = profile.copy
    mended = copy is None or (copy.token > incident.token and copy.published)
    return incident.evidence.directory in (Condition.IN_USE, Condition.DAMAGED) and not mended


def publish_late(s: Situation, token: int, snapshot: Snapshot) -> Change:
    """Publish files that were read while the profile rested at `token`. Empty if a lease has come since."""
    change, copy = Change(s), s.profile.copy
    if s.profile.token == token and s.profile.lease is None and copy and not copy.published:
        change.snapshot = snapshot = replace(snapshot, at=s.now, token=token)
        change.set(snapshot=snapshot, copy=replace(copy, published=True))
        change.note("snapshot", id=snapshot.id, clean=snapshot.clean, reason=snapshot.reason)
    return change


def newest_jar(snapshot: Snapshot | None, its_own: Jar | None, others: Iterable[Jar]) -> Jar | None:
    """The cookies that go with a snapshot. Jars from before it do not count: a person may have chosen it."""
    later = [jar for jar in others if snapshot is None or jar.token >= snapshot.token]
    return max(filter(None, [its_own, *later]), key=lambda jar: (jar.token, jar.sequence), default=None)


def catch_up(s: Situation, lost_token: int, copy: Copy | None, by: str, note: str) -> Change:
    """A person accepts that leases up to `lost_token` are forgotten. `copy`, if given, has their files."""
    change, name = Change(s), s.profile.name
    if s.profile.lease:
        raise Busy(
            f"Profile '{name}' is {s.profile.state}. Next: {hints.command('recover', name)}", profile=name
        )
    change.set(token=max(s.profile.token, lost_token), copy=copy or s.profile.copy)
    change.note("caught_up", lost_token=lost_token, by=by, note=note)
    return change


def give_up_host(s: Situation, by: str, note: str) -> Change:
    """A person accepts that files which were never uploaded are gone. It goes on as after any lost host."""
    change, copy = Change(s), s.profile.copy
    if s.profile.lease is None and copy and not copy.published:
        change.set(copy=None)
        change.note("host_given_up", owner=copy.owner, by=by, note=note)
    return change
