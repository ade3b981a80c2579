"""This host's copies of profiles: which are the newest, and which hold work that no snapshot or no store has."""

import contextlib
import math
import time
from pathlib import Path

from msgspec import Struct

from profilelease.core import hints
from profilelease.core.profiles import copies
from profilelease.core.profiles.copies import Marker, Receipt
from profilelease.core.records import Copy, Profile
from profilelease.host.files import make_private_dir, write_atomically
from profilelease.protocol.errors import InvalidInput, NeedsReview
from profilelease.protocol.names import clip
from profilelease.services import directory_marker
from profilelease.services.context import Fleet, new_id, slug
from profilelease.storage.blobs import Blobs
from profilelease.storage.roaming_files import RoamingFiles
from profilelease.store import queries


def roaming_files(fleet: Fleet, name: str) -> RoamingFiles:
    return RoamingFiles(fleet.blobs, fleet.key, f"{slug(name)}/{fleet.store_id}")


def check_storage(fleet: Fleet) -> None:
    """Refuse any snapshot storage but the first that this store used: no other host would find what goes there."""
    if (sign := fleet.store.fact("storage")) is None:
        fleet.blobs.put(f"stores/{fleet.store_id}/{(sign := new_id())}", b"")
        sign = fleet.store.establish("storage", sign)
    check_sign(fleet.blobs, fleet.store_id, sign)


def check_sign(blobs: Blobs, store_id: str, sign: str) -> None:
    folder = f"stores/{store_id}"
    if all(blob.name != sign for blob in blobs.list(folder)):
        raise InvalidInput(
            f"This is not the fleet's snapshot storage: it has no {folder}/{sign}. Make PROFILELEASE_SNAPSHOTS "
            "the same on every host. To change storage, copy all of the old one."
        )


def is_newest(fleet: Fleet, profile: Profile) -> bool:
    marker = directory_marker.read_marker(fleet.directory(profile))
    return copies.is_newest(profile, fleet.here(profile), marker, fleet.store_id)


def is_outdated(fleet: Fleet, profile: Profile) -> bool:
    """Does this host have to fetch the profile's files?"""
    return fleet.roams(profile) and not is_newest(fleet, profile)


def unpublished_path(fleet: Fleet, name: str) -> Path:
    """It exists from before the files change until they are uploaded. The store forgets a lost host's."""
    return fleet.home / "unpublished" / slug(name)


def note_unpublished(fleet: Fleet, name: str) -> None:
    make_private_dir(unpublished_path(fleet, name).parent)
    write_atomically(unpublished_path(fleet, name), name.encode())


def note_published(fleet: Fleet, name: str) -> None:
    with contextlib.suppress(OSError):  # one left behind costs a needless side snapshot
        unpublished_path(fleet, name).unlink()


def unpublished_age_s(fleet: Fleet, name: str) -> float:
    try:
        return time.time() - unpublished_path(fleet, name).stat().st_mtime
    except FileNotFoundError:
        return math.inf


def unpublished(fleet: Fleet) -> list[str]:
    names = []
    for path in sorted(fleet.home.glob("unpublished/*")):
        with contextlib.suppress(FileNotFoundError):
            if not path.suffix:  # not a draft
                names.append(path.read_bytes().decode())
    return names


class CaughtUp(Struct, frozen=True, kw_only=True):
    """What `catch-up --json` reports."""

    profile: str
    lost_token: int | None  # None: the store had forgotten nothing that this host can see
    files_are_here: bool  # does this host have the last lost lease's files?


def check_none_forgotten(fleet: Fleet, profile: Profile, marker: Marker | None) -> None:
    """Refuse a profile that has had a lease which the store does not know, as after a failover or a restore.

    Comparing tokens is not enough: recoveries raise the store's, and would soon hide the gap. So each lease
    leaves a receipt for its grant outside the store, and the trail has to have that very grant.
    """
    if (lost := _last_lost(fleet, profile, marker)) is None:
        return
    name = profile.name
    owner = roaming_files(fleet, name).owner_of(lost) if fleet.roams(profile) else None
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
        check_storage(fleet)
    if (lost := _last_lost(fleet, profile, marker)) is None:
        return CaughtUp(profile=name, lost_token=None, files_are_here=False)
    here = marker is not None and marker.token == lost.token
    copy = (
        Copy(host=fleet.host, token=lost.token, published=False, owner=fleet.owner().label) if here else None
    )
    if here and fleet.roams(profile):
        note_unpublished(fleet, name)
    fleet.store.update(name, lambda s: copies.catch_up(s, lost.token, copy, clip(by), clip(note)))
    return CaughtUp(profile=name, lost_token=lost.token, files_are_here=here)


def _last_lost(fleet: Fleet, profile: Profile, marker: Marker | None) -> Receipt | None:
    name = profile.name
    seen = [marker.receipt if marker and marker.profile == name else None]
    if fleet.roams(profile):
        seen.append(roaming_files(fleet, name).last_receipt())
    lost = max((each for each in set(seen) if each and is_forgotten(fleet, name, each)), default=None)
    return lost if lost and lost.token > queries.written_off(fleet.store, name) else None
