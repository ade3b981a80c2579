"""Changes to a profile that no lease holds: a late upload, and catching up with commits that were lost."""

from collections.abc import Iterable

from msgspec.structs import replace

from profilelease.core import hints
from profilelease.core.change import Change, Situation
from profilelease.core.cookies import Jar
from profilelease.core.errors import Busy
from profilelease.core.records import Copy, Snapshot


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
