"""Telling PROFILELEASE_WEBHOOK of whatever waits for a person, at least once, signed as in Standard Webhooks."""

import base64
import contextlib
import email.utils
import hashlib
import hmac
import html
import http.client
import os
import queue
import re
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec

from profilelease.core.logins import login_status
from profilelease.core.questions import Question
from profilelease.core.writes.approvals import Approval
from profilelease.protocol.errors import InvalidInput, ProfileLeaseError
from profilelease.services import views
from profilelease.services.context import Fleet
from profilelease.services.views import ApprovalView, approval_view, profile_path, repeat_warning
from profilelease.store import outbox, queries

PAUSES_S = (2, 10, 60, 300, 1800, 3600, 4 * 3600, 12 * 3600)  # between attempts
PATIENCE_S = 24 * 3600  # until a message is this old, a request to wait costs it no attempt
TIMEOUT_S = 10.0
HOLD_S = 60.0
LOOK_EVERY_S = 1.0
MAX_QUOTED_CHARS = 300

_DISCORD_MAX_LETTERS = 2000
_DISCORD_NO_PREVIEWS = 1 << 2
_MAX_LETTERS = 4000  # Teams takes 28 KB, and Google Chat 32

ChatBody = dict[str, object]


class Announcement(NamedTuple):
    id: str  # the same in every attempt
    type: str
    at: datetime | None
    subject: str
    text: str
    path: str  # in the console
    data: views.IncidentView | views.ProfileView | ApprovalView | views.QuestionView


class Problem(NamedTuple):
    text: str  # it leaves out the URL
    wait_s: float = 0  # as the receiver asks


def check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        usable = (
            parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.username
        )
    except ValueError:
        usable = False
    if not (usable and url.isascii() and url.isprintable() and " " not in url):
        raise InvalidInput(  # the value is not repeated: it may be a secret
            "PROFILELEASE_WEBHOOK is not a usable URL. Write https://host/path, with no user name or spaces."
        )


def why_out_of_reach(url: str) -> str | None:
    """Asks for the server's front page, so that nobody gets a message. Any answer will do."""
    front_page = urlsplit(url)._replace(path="/", query="", fragment="").geturl()
    request = urllib.request.Request(front_page, headers={"User-Agent": "profilelease"}, method="HEAD")
    problem = _send(request, any_answer=True)
    return problem.text if problem else None


def _signing_key(fleet: Fleet) -> bytes:
    """Made on first use and sealed in the store, so that every host signs alike."""
    sealed = fleet.store.establish("webhook_key", fleet.key.seal(os.urandom(32)).hex())
    return fleet.key.open(bytes.fromhex(sealed))


def secret(fleet: Fleet) -> str:
    """What a receiver needs to check signatures."""
    return "whsec_" + base64.b64encode(_signing_key(fleet)).decode()


@contextlib.contextmanager
def sending(fleet: Fleet, tell: Callable[[str], None], console_url: str | None = None) -> Iterator[None]:
    """Send for the length of the block, on a thread, so that a slow receiver holds up no recovery."""
    if not fleet.settings.webhook:
        yield
        return
    check_url(fleet.settings.webhook)
    _signing_key(fleet)  # a wrong key is refused now, not at the first incident
    stop = threading.Event()

    def work() -> None:
        while not stop.is_set():
            with contextlib.suppress(ProfileLeaseError):  # the store is away, and the rounds say so
                if send_next(fleet, tell, console_url):
                    continue
            stop.wait(LOOK_EVERY_S)

    thread = threading.Thread(target=work, name="webhook", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(TIMEOUT_S + 1)


def send_next(fleet: Fleet, tell: Callable[[str], None], console_url: str | None = None) -> bool:
    """Make one attempt. False if none was due."""
    store = fleet.store
    if (due := outbox.next_due(store)) is None:
        return False
    row_id, attempts = due
    if not outbox.reserve(store, row_id, attempts, HOLD_S):
        return True
    if (news := _announcement(fleet, row_id)) is None:
        outbox.drop(store, row_id)
    elif attempts > len(PAUSES_S):  # a sender died in the last attempt
        outbox.failed(store, row_id, None)
    elif problem := _send(_request(fleet, news, console_url)):
        pause_s: float | None = problem.wait_s
        if problem.wait_s:
            outbox.keep_quiet(store, problem.wait_s)
        if problem.wait_s and news.at and store.now() < news.at.timestamp() + PATIENCE_S:
            outbox.give_back(store, row_id, attempts)
        else:
            pause_s = max(PAUSES_S[attempts], problem.wait_s) if attempts < len(PAUSES_S) else None
            outbox.failed(store, row_id, pause_s)
        then = f"Trying again in {pause_s:.0f} s." if pause_s else "That was the last attempt."
        tell(f"The webhook was not told of {news.subject}: {problem.text}. {then}")
    else:
        outbox.delivered(store, row_id)
    return True


def _request(fleet: Fleet, news: Announcement, console_url: str | None) -> urllib.request.Request:
    link = console_url and console_url + news.path
    body = msgspec.json.encode(
        chat_body_for(str(fleet.settings.webhook), news.text, link)
        or {
            "type": news.type,
            "timestamp": news.at,
            # Other chat services copy Slack: they show this field, and read <...> in it as a mention or a link.
            "text": html.escape(f"{news.text} {link}" if link else news.text, quote=False),
            "url": link,
            "data": news.data,
        }
    )
    sent_at = str(int(time.time()))
    signature = hmac.digest(_signing_key(fleet), f"{news.id}.{sent_at}.".encode() + body, "sha256")
    headers = {
        "Content-Type": "application/json",
        "User-Agent": "profilelease",
        "Webhook-Id": news.id,
        "Webhook-Timestamp": sent_at,
        "Webhook-Signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    return urllib.request.Request(str(fleet.settings.webhook), body, headers)


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: object, **__: object) -> None:
        """Followed, a redirect would drop the body and then count as a delivery."""


def _send(request: urllib.request.Request, *, any_answer: bool = False) -> Problem | None:
    answers = queue.SimpleQueue[Problem | None]()

    def attempt() -> None:
        try:
            urllib.request.build_opener(_NoRedirects).open(request, timeout=TIMEOUT_S).close()
        except urllib.error.HTTPError as error:
            error.close()
            answers.put(None if any_answer else Problem(f"it answered {error.code}", _asked_wait_s(error)))
        except (OSError, ValueError, http.client.HTTPException) as error:
            answers.put(
                Problem(f"it could not be reached ({type(getattr(error, 'reason', error)).__name__})")
            )
        else:
            answers.put(None)

    # A socket's timeout is for each read, and a name lookup has none.
    threading.Thread(target=attempt, daemon=True).start()
    try:
        return answers.get(timeout=TIMEOUT_S)
    except queue.Empty:
        return Problem(f"it did not answer in {TIMEOUT_S:g} s")


def _asked_wait_s(answer: urllib.error.HTTPError) -> float:
    """`Retry-After` is seconds or a date."""
    asked = answer.headers.get("Retry-After", "").strip()
    if answer.code not in (429, 503):
        return 0
    try:
        if re.fullmatch(r"[0-9.]+", asked):
            wait_s = float(asked)
        else:
            wait_s = email.utils.parsedate_to_datetime(asked).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0
    return min(max(wait_s, PAUSES_S[0]), PAUSES_S[-1])


def _announcement(fleet: Fleet, row_id: str) -> Announcement | None:
    """None if there is nothing to announce any longer."""
    kind, _, asked_id = row_id.partition(":")
    if kind == Approval.kind:
        return next(map(_approval, _if_waiting(fleet, Approval, asked_id)), None)
    if kind == Question.kind:
        return next(map(_question, _if_waiting(fleet, Question, asked_id)), None)
    name = outbox.logged_out_profile(row_id)
    return _review(fleet, row_id) if name is None else _logout(fleet, row_id, name)


def _if_waiting(fleet: Fleet, kind: type[queries.A], asked_id: str) -> list[queries.A]:
    return [
        each for each in queries.asked(fleet.store, kind, [asked_id]) if each.as_of(fleet.store.now()).waits
    ]


def _review(fleet: Fleet, incident_id: str) -> Announcement | None:
    if (incident := queries.incident(fleet.store, incident_id)) is None:
        return None
    view = views.incident_view(incident)
    return Announcement(
        id=incident.id,
        type="profile.needs_review",
        at=view.decided_at,
        subject=f"incident {incident.id}",
        text=f"Profile '{incident.profile}' needs review. {view.title}. {incident.reason}",
        path=f"/incidents/{incident.id}",
        data=view,
    )


def _question(question: Question) -> Announcement:
    """Its link leads to the console. One for the account's owner would let in whoever reads the channel."""
    view = views.question_view(question)
    quoted = view.message[:MAX_QUOTED_CHARS] + "…" * (len(view.message) > MAX_QUOTED_CHARS)
    return Announcement(
        id=f"question-{view.id}",
        type="question.asked",
        at=view.asked_at,
        subject=f"question {view.id}",
        text=f"Profile '{view.profile}' waits for a person until {view.expires_at:%H:%M:%S} UTC. "
        f"Its task says: “{quoted}”",
        path=f"/questions/{view.id}",
        data=view,
    )


def _approval(approval: Approval) -> Announcement:
    """Whoever reads the webhook's channel need not be a reviewer, so the fields stay out."""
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
        text += f" {login_status.MAX_ATTEMPTS} attempts to log in have failed, so it needs a person."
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
    """A chat service refuses or ignores the ordinary body. None if the URL's path is not one's."""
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


def _teams(text: str, ending: str) -> ChatBody:
    """A workflow answers 202 to any body, and shows only a card. A `TextRun` is not read as Markdown."""
    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [{"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text[:_MAX_LETTERS]}]}],
        "actions": [{"type": "Action.OpenUrl", "title": "Open", "url": ending.strip()}] if ending else [],
    }
    attachment = {
        "contentType": "application/vnd.microsoft.card.adaptive",
        "contentUrl": None,
        "content": card,
    }
    return {"type": "message", "attachments": [attachment]}


def _google_chat(text: str, ending: str) -> ChatBody:
    """It refuses a field that it does not know, and has no escape for the <...> of a mention or a link."""
    return {"text": text[:_MAX_LETTERS].replace("<", "‹").replace(">", "›") + ending}


def _without_markdown(text: str) -> str:
    return re.sub(r"[][\\*~|`<>]", r"\\\g<0>", text)


_SERVICES: dict[str, Callable[[str, str], ChatBody]] = {
    r"/services/T[A-Z0-9]+/B[A-Z0-9]+/\w+": _slack,
    r"/api(/v\d+)?/webhooks/\d{17,20}/[\w-]{60,}": _discord,
    r".*/hooks/[13-9a-km-uw-z]{26}": _mattermost,  # its ids have an alphabet of their own
    r".*/workflows/[0-9a-f]{32}/triggers/manual/paths/invoke": _teams,
    r"/v1/spaces/[\w-]+/messages": _google_chat,
}
