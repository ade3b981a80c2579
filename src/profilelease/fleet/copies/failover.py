"""Noticing a store that has lost commits, as after a failover or a restore, and going on from there.

Comparing tokens is not enough: recoveries raise the store's, and would soon hide the gap. So each lease
leaves a receipt for its grant outside the store, and the trail has to have that very grant.
"""

from msgspec import Struct

from profilelease.core import copies, hints
from profilelease.core.copies import Marker, Receipt
from profilelease.core.errors import NeedsReview
from profilelease.core.names import clip
from profilelease.core.records import Copy, Profile
from profilelease.fleet import directory_marker
from profilelease.fleet.context import Fleet
from profilelease.fleet.copies import local_copies
from profilelease.store import queries


class CaughtUp(Struct, frozen=True, kw_only=True):
    """What `catch-up --json` reports."""

    profile: str
    lost_token: int | None  # None: the store had forgotten nothing that this host can see
    files_are_here: bool  # does this host have the last lost lease's files?


def check(fleet: Fleet, profile: Profile, marker: Marker | None) -> None:
    """Refuse a profile that has had a lease which the store does not know."""
    if (lost := _last_lost(fleet, profile, marker)) is None:
        return
    name = profile.name
    owner = local_copies.roaming_files(fleet, name).owner_of(lost) if fleet.roams(profile) else None
    raise NeedsReview(
        f"Profile '{name}' was used with token {lost.token}{f' by {owner}' if owner else ''}, and the store "
        "has no record of it. The store has lost commits, and may have forgotten finished tasks. Read "
        f"'Failover' in the deployment guide, then run on that host: {hints.command('catch-up', name)}",
        profile=name,
    )


def is_forgotten(fleet: Fleet, name: str, receipt: Receipt) -> bool:
    if not receipt.version:  # a marker made outside a lease
        return receipt.token > fleet.store.read(name).profile.token
    return not queries.could_have_granted(fleet.store, name, receipt.version, receipt.at)


def catch_up(fleet: Fleet, name: str, by: str, note: str) -> CaughtUp:
    profile = fleet.store.read(name).profile
    directory = fleet.directory(profile)
    marker = directory_marker.read_marker(directory)
    directory_marker.check_store(directory, marker, fleet.store_id)
    if fleet.roams(profile):
        local_copies.check_storage(fleet)
    if (lost := _last_lost(fleet, profile, marker)) is None:
        return CaughtUp(profile=name, lost_token=None, files_are_here=False)
    here = marker is not None and marker.token == lost.token
    copy = (
        Copy(host=fleet.host, token=lost.token, published=False, owner=fleet.owner().label) if here else None
    )
    if here and fleet.roams(profile):
        local_copies.note_unpublished(fleet, name)
    fleet.store.update(name, lambda s: copies.catch_up(s, lost.token, copy, clip(by), clip(note)))
    return CaughtUp(profile=name, lost_token=lost.token, files_are_here=here)


def _last_lost(fleet: Fleet, profile: Profile, marker: Marker | None) -> Receipt | None:
    name = profile.name
    seen = [marker.receipt if marker and marker.profile == name else None]
    if fleet.roams(profile):
        seen.append(local_copies.roaming_files(fleet, name).last_receipt())
    lost = max((each for each in set(seen) if each and is_forgotten(fleet, name, each)), default=None)
    return lost if lost and lost.token > queries.written_off(fleet.store, name) else None
