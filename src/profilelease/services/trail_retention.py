"""Keeping a profile's events, screenshots, checkpoints and tasks without an id bounded, in the store and this home."""

import contextlib
from typing import NamedTuple

from profilelease.core.profiles import retention
from profilelease.core.records import Incident, Profile
from profilelease.host.files import create_once, make_private_dir
from profilelease.protocol.errors import StoreUnavailable
from profilelease.services import stored_replay
from profilelease.services.context import Fleet, slug
from profilelease.store import queries, trimming

EVERY_TOKENS = 17  # a prime: tokens that rise in twos, as in a run of crashes, still meet it
_RECENT_TASKS = 1000
_ALL_TASKS = 2**62


class Trimmed(NamedTuple):
    events: int
    screenshots: int
    tasks: int
    checkpoints: int


def open_incidents(fleet: Fleet, profile: Profile) -> list[Incident]:
    found = (queries.incident(fleet.store, each) for each in retention.open_incidents(profile))
    return [incident for incident in found if incident]


def trim_if_due(fleet: Fleet, name: str, token: int) -> None:
    """At the end of the lease or recovery with `token`. Most pay nothing."""
    remove_closed_screenshots(fleet, name)
    if token % EVERY_TOKENS == 0:
        with contextlib.suppress(StoreUnavailable, OSError):  # a later turn makes up for it
            trim(fleet, name, retention.HISTORY_DAYS, among_tasks=_RECENT_TASKS)


def trim(fleet: Fleet, name: str, days: float, *, among_tasks: int = _ALL_TASKS) -> Trimmed:
    """Safe beside a lease, also one that begins meanwhile: all that it writes is newer than this reading."""
    store = fleet.store
    s = store.read(name, or_blank=True)
    profile, before = s.profile, s.now - days * 24 * retention.HOUR_S
    waiting = open_incidents(fleet, profile)
    starts = [incident.opened_at for incident in waiting]
    if profile.lease:
        starts.append(profile.lease.task_since or profile.lease.granted_at)
    if waiting and profile.task:  # the evidence is the task's, over all its attempts
        starts.append(trimming.task_began_at(store, profile.task) or 0)
    events = trimming.events(
        store,
        name,
        before=before,
        fewest=retention.FEWEST_EVENTS,
        most=retention.MOST_EVENTS,
        needed_since=min(starts, default=s.now),
    )
    shown = {incident.token for incident in (*waiting, s.incident) if incident}
    shown |= trimming.incident_tokens(store, name, since=before, most=retention.MOST_SCREENSHOTS)
    below_token = profile.lease.token if profile.lease else profile.token + 1
    screenshots = trimming.screenshots(store, name, below_token=below_token, but=shown)
    remove_closed_screenshots(fleet, name)
    tasks = trimming.unnamed_tasks(
        store, name, before=before, most=retention.MOST_TASKS, among=among_tasks, but=profile.task
    )
    checkpoints = trimming.checkpoint_data(store, name, before=before, most=among_tasks)
    return Trimmed(events, screenshots, tasks, checkpoints)


def screenshot_file(fleet: Fleet, incident: Incident | None) -> str | None:
    """The path of a readable copy, which lasts while its incident is open. None if it is closed, or has none."""
    if incident is None or incident.outcome is None or not _is_open(fleet, incident):
        return None
    if not (image := stored_replay.screenshot(fleet, incident)):
        return None
    path = fleet.home / "screenshots" / f"{slug(incident.profile)}-{incident.id}.jpg"
    make_private_dir(path.parent)
    create_once(path, image)
    return str(path)


def remove_closed_screenshots(fleet: Fleet, name: str | None = None) -> None:
    """Of one profile, or of all. Any host may have closed the incident."""
    with contextlib.suppress(StoreUnavailable, OSError):  # a later turn makes up for it
        for path in fleet.home.glob(f"screenshots/{slug(name) if name else '*'}-*.jpg"):
            incident = queries.incident(fleet.store, path.stem.rpartition("-")[2])
            if not (incident and _is_open(fleet, incident)):
                path.unlink(missing_ok=True)


def _is_open(fleet: Fleet, incident: Incident) -> bool:
    return incident.id in retention.open_incidents(fleet.store.read(incident.profile, or_blank=True).profile)
