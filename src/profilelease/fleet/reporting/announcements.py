"""What the webhook says of a review, of a profile that is logged out, and of a write that waits for approval."""

import hashlib
import html
import re
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple
from urllib.parse import urlsplit

from profilelease.core import logins
from profilelease.core.states import CAUSES
from profilelease.core.writes.approvals import ApprovalStatus
from profilelease.fleet.context import Fleet
from profilelease.fleet.reporting import views
from profilelease.fleet.reporting.views import ApprovalView, approval_view, profile_path, repeat_warning
from profilelease.store import approvals, outbox, queries

_DISCORD_MAX_LETTERS = 2000
_DISCORD_NO_PREVIEWS = 1 << 2

ChatBody = dict[str, object]


class Announcement(NamedTuple):
    id: str  # the same in every attempt
    type: str
    at: datetime | None
    subject: str
    text: str
    path: str  # in the console
    data: views.IncidentView | views.ProfileView | ApprovalView


def of_row(fleet: Fleet, row_id: str) -> Announcement | None:
    """None if there is nothing to announce any longer."""
    if approval_id := outbox.approval_id(row_id):
        return _approval(fleet, approval_id)
    name = outbox.logged_out_profile(row_id)
    return _review(fleet, row_id) if name is None else _logout(fleet, row_id, name)


def _review(fleet: Fleet, incident_id: str) -> Announcement | None:
    if (incident := queries.incident(fleet.store, incident_id)) is None:
        return None
    view = views.incident_view(incident)
    return Announcement(
        id=incident.id,
        type="profile.needs_review",
        at=view.decided_at,
        subject=f"incident {incident.id}",
        text=f"Profile '{incident.profile}' needs review. {CAUSES[incident.cause]}. {incident.reason}",
        path=f"/incidents/{incident.id}",
        data=view,
    )


def _approval(fleet: Fleet, approval_id: str) -> Announcement | None:
    """Whoever reads the webhook's channel need not be a reviewer, so the fields stay out."""
    approval = next(iter(approvals.by_ids(fleet.store, [approval_id])), None)
    if (
        not approval
        or approval.status is not ApprovalStatus.WAITING
        or fleet.store.now() >= approval.expires_at
    ):
        return None
    view = approval_view(approval)
    text = f"Profile '{view.profile}' waits for approval to send {approval.write.label}"
    return Announcement(
        id=f"approval-{view.id}",
        type="approval.requested",
        at=view.asked_at,
        subject=f"approval {view.id}",
        text=f"{text} until {view.expires_at:%H:%M:%S} UTC. {repeat_warning(view) or ''}".rstrip(),
        path=f"/approvals/{view.id}",
        data=view,
    )


def _logout(fleet: Fleet, row_id: str, name: str) -> Announcement | None:
    s = fleet.store.read(name, or_blank=True)
    if not s.profile.login.logged_out:
        return None
    view = views.profile_view(fleet, s)
    text = f"Profile '{name}' is logged out. {view.login.reason}"
    if view.login.gave_up:
        text += f" {logins.MAX_ATTEMPTS} attempts to log in have failed, so it needs a person."
    return Announcement(
        # A name may hold what a header cannot, and another fleet may have the same one.
        id="login-" + hashlib.sha256(f"{fleet.store_id} {row_id}".encode()).hexdigest()[:24],
        type="profile.logged_out",
        at=view.login.checked_at,
        subject=f"the logout of '{name}'",
        text=text,
        path=profile_path(name),
        data=view,
    )


def chat_body_for(url: str, text: str, link: str | None) -> ChatBody | None:
    """None if the URL is not a chat service's."""
    path, ending = urlsplit(url).path.rstrip("/"), f" {link}" if link else ""
    return next(
        (write(text, ending) for shape, write in _SERVICES.items() if re.fullmatch(shape, path)), None
    )


def _slack(text: str, ending: str) -> ChatBody:
    return {"text": html.escape(text + ending, quote=False), "unfurl_links": False, "unfurl_media": False}


def _discord(text: str, ending: str) -> ChatBody:
    # Counted in UTF-16, which is the stricter of the two ways.
    room_bytes = 2 * max(_DISCORD_MAX_LETTERS - len(ending), 0)
    start = _without_markdown(text).encode("utf-16-le")[:room_bytes].decode("utf-16-le", "ignore")
    return {"content": start + ending, "allowed_mentions": {"parse": []}, "flags": _DISCORD_NO_PREVIEWS}


def _mattermost(text: str, ending: str) -> ChatBody:
    """It has no switch for mentions, and reads Slack's <...> too."""
    plain = _without_markdown(html.escape(text, quote=False))
    return {"text": plain.replace("@", "@\N{ZERO WIDTH SPACE}") + ending}


def _without_markdown(text: str) -> str:
    return re.sub(r"[][\\*~|`<>]", r"\\\g<0>", text)


_SERVICES: dict[str, Callable[[str, str], ChatBody]] = {
    r"/services/T[A-Z0-9]+/B[A-Z0-9]+/\w+": _slack,
    r"/api(/v\d+)?/webhooks/\d{17,20}/[\w-]{60,}": _discord,
    r".*/hooks/[13-9a-km-uw-z]{26}": _mattermost,  # its ids have an alphabet of their own
}
