"""This host's copies of roaming profiles: which hold work that no snapshot has, and their shelves."""

import contextlib
import math
import time
from pathlib import Path

from profilelease.backups.shelf import Shelf
from profilelease.core.records import Profile
from profilelease.fleet.directories import Marker
from profilelease.fleet.fleet import Fleet, slug
from profilelease.host.files import make_private_dir, write_atomically


def shelf(fleet: Fleet, name: str) -> Shelf:
    return Shelf(fleet.blobs, fleet.key, f"{slug(name)}/{fleet.store_id}")


def is_current(fleet: Fleet, profile: Profile, marker: Marker | None) -> bool:
    """Are this host's files the profile's newest?"""
    copy = profile.copy
    if copy is None or marker is None or marker.store != fleet.store_id or marker.profile != profile.name:
        return False
    return marker.token >= copy.token and (copy.host == fleet.host or not fleet.roams(profile))


def flag_path(fleet: Fleet, name: str) -> Path:
    """It exists from before the files change until they are uploaded. The store forgets a lost host's."""
    return fleet.home / "unpublished" / slug(name)


def flag(fleet: Fleet, name: str) -> None:
    make_private_dir(flag_path(fleet, name).parent)
    write_atomically(flag_path(fleet, name), name.encode())


def unflag(fleet: Fleet, name: str) -> None:
    with contextlib.suppress(OSError):  # one left behind costs a needless side snapshot
        flag_path(fleet, name).unlink()


def flag_age_s(fleet: Fleet, name: str) -> float:
    try:
        return time.time() - flag_path(fleet, name).stat().st_mtime
    except FileNotFoundError:
        return math.inf


def flagged(fleet: Fleet) -> list[str]:
    names = []
    for path in sorted(fleet.home.glob("unpublished/*")):
        with contextlib.suppress(FileNotFoundError):
            if not path.suffix:  # not a draft
                names.append(path.read_bytes().decode())
    return names
