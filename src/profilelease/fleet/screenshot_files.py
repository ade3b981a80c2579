"""Readable copies of screenshots in this host's home. One lasts only while its incident is open."""

import contextlib

from profilelease.core import retention
from profilelease.core.errors import StoreUnavailable
from profilelease.core.records import Incident
from profilelease.fleet.context import Fleet, slug
from profilelease.host.files import create_once, make_private_dir
from profilelease.store import queries


def write(fleet: Fleet, incident: Incident | None) -> str | None:
    """Its path, for a person to open. None if the incident is closed, or has no screenshot."""
    if incident is None or incident.outcome is None or not _is_open(fleet, incident):
        return None
    if not (sealed := queries.sealed_screenshot(fleet.store, incident.profile, incident.token)):
        return None
    path = fleet.home / "screenshots" / f"{slug(incident.profile)}-{incident.id}.jpg"
    make_private_dir(path.parent)
    create_once(path, fleet.key.open(sealed))
    return str(path)


def remove_closed(fleet: Fleet, name: str | None = None) -> None:
    """Of one profile, or of all. Any host may have closed the incident."""
    with contextlib.suppress(StoreUnavailable, OSError):  # a later turn makes up for it
        for path in fleet.home.glob(f"screenshots/{slug(name) if name else '*'}-*.jpg"):
            incident = queries.incident(fleet.store, path.stem.rpartition("-")[2])
            if not (incident and _is_open(fleet, incident)):
                path.unlink(missing_ok=True)


def _is_open(fleet: Fleet, incident: Incident) -> bool:
    return incident.id in retention.open_incidents(fleet.store.read(incident.profile, or_blank=True).profile)
