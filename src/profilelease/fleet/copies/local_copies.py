"""This host's copies of roaming profiles: which are the newest, and which hold work that no snapshot has."""

import contextlib
import math
import time
from pathlib import Path

from profilelease.backups.blobs import Blobs
from profilelease.backups.roaming_files import RoamingFiles
from profilelease.core import copies
from profilelease.core.errors import InvalidInput
from profilelease.core.records import Profile
from profilelease.fleet import directory_marker
from profilelease.fleet.context import Fleet, new_id, slug
from profilelease.host.files import make_private_dir, write_atomically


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
