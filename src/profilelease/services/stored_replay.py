"""Reading an incident's replay from the store."""

from profilelease.core.records import Incident
from profilelease.core.recovery.replay import Replay
from profilelease.services.context import Fleet
from profilelease.storage import replay_files
from profilelease.store import queries


def read(fleet: Fleet, incident: Incident) -> Replay:
    if not (sealed := queries.sealed_screenshot(fleet.store, incident.profile, incident.token)):
        return Replay()
    found, e = replay_files.unseal(fleet.key, sealed), incident.evidence
    if isinstance(found, bytes):
        return Replay.of_screenshot(found, incident.opened_at - (e.screenshot_age_s or 0), e.last_url)
    return found


def screenshot(fleet: Fleet, incident: Incident) -> bytes | None:
    """The incident's last frame, as JPEG."""
    found = read(fleet, incident)
    return found.image(len(found.frames))
