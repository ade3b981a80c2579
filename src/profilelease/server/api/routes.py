"""The JSON API. A route that names no role is open to every token."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query
from msgspec import Meta, Struct
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from profilelease.core.records import Incident, Ruling
from profilelease.core.states import State, Verdict
from profilelease.core.writes.fields import Field
from profilelease.core.writes.ledger import Risk
from profilelease.core.writes.offers import Offer
from profilelease.core.writes.rules import Rule
from profilelease.protocol.errors import ProfileLeaseError
from profilelease.protocol.names import MAX_TEXT_CHARS, check_name
from profilelease.server.context import Admin, Name, Reviewer, TaskId, TheFleet, TheVisits, body_of, described
from profilelease.server.live import links
from profilelease.server.rendering import as_json
from profilelease.server.visits import Learned
from profilelease.services import approvals, console_views, history, stored_replay, views
from profilelease.services.context import Fleet
from profilelease.services.profiles import registration
from profilelease.services.recovery import review
from profilelease.services.rules import editing, held, learning, offers
from profilelease.services.views import ApprovalView
from profilelease.store import queries

After = Annotated[str, Query(description="The `next` of the page before.")]
Limit = Annotated[int, Query(ge=1, le=1000)]

router = APIRouter(prefix="/api/v1", default_response_class=Response)


class NewVerdict(Struct, frozen=True, forbid_unknown_fields=True):
    verdict: Verdict
    step_done: Annotated[bool, Meta(description="With `resume`: the unfinished step went through.")] = False
    note: Annotated[str, Meta(max_length=MAX_TEXT_CHARS)] = ""
    confirm: Annotated[bool, Meta(description="Even if a finished payment would be made again.")] = False


class Reopen(Struct, frozen=True, forbid_unknown_fields=True):
    note: Annotated[str, Meta(max_length=MAX_TEXT_CHARS)] = ""
    attempts: Annotated[int, Meta(description="Refuse unless the task has had just this many.")] | None = None


class NewRule(Struct, frozen=True, forbid_unknown_fields=True):
    risk: Literal["harmless", "sensitive"]
    pattern: str
    profile: str | None = None
    method: str | None = None
    operation: Annotated[str, Meta(description="`-` for the writes that have none.")] | None = None
    confirm: Annotated[
        bool, Meta(description="Even if it replaces a sensitive rule, or could hide a payment.")
    ] = False


class Pages(Struct, frozen=True, forbid_unknown_fields=True):
    urls: list[str]
    seconds: float = learning.DEFAULT_SECONDS


class Endpoint(Struct, frozen=True, forbid_unknown_fields=True):
    pattern: Annotated[
        str, Meta(description="The URL of one of the incident's plain writes, less its query.")
    ]
    method: Annotated[str, Meta(description="Only its writes with this method.")] | None = None
    operation: Annotated[str, Meta(description="Only those with this operation, or `-` for none.")] | None = (
        None
    )
    profile_only: Annotated[bool, Meta(description="For the incident's profile, and not for all.")] = False


class Restore(Struct, frozen=True, forbid_unknown_fields=True):
    snapshot: str


def _screenshot_path(fleet: Fleet, incident: Incident | None) -> str | None:
    if incident and queries.sealed_screenshot(fleet.store, incident.profile, incident.token):
        return f"{router.prefix}/incidents/{incident.id}/screenshot"
    return None


def incident_view(fleet: Fleet, incident: Incident) -> views.IncidentView:
    return views.incident_view(incident, _screenshot_path(fleet, incident))


@router.get("/fleet", **described(console_views.FleetView))
def get_fleet(fleet: TheFleet) -> Response:
    """Profiles by state, the reviews that are open, and how many profiles are logged out."""
    return as_json(console_views.summary(fleet))


@router.get("/profiles", **described(console_views.ProfilePage))
def list_profiles(
    fleet: TheFleet,
    state: State | None = None,
    tag: str = "",
    q: Annotated[str, Query(description="The start of a name or an account, or a task's id.")] = "",
    after: After = "",
    limit: Limit = 100,
) -> Response:
    return as_json(console_views.find_profiles(fleet, state, tag, q, after, limit))


@router.get("/profiles/{name}", **described(views.ProfileView))
def get_profile(fleet: TheFleet, name: Name) -> Response:
    s = fleet.store.read(name)
    return as_json(views.profile_view(fleet, s, _screenshot_path(fleet, s.incident)))


@router.get("/profiles/{name}/events", **described(console_views.EventPage))
def list_events(fleet: TheFleet, name: Name, after: After = "", limit: Limit = 100) -> Response:
    """The trail, newest first."""
    return as_json(console_views.trail(fleet, name, after, limit))


@router.get("/profiles/{name}/tasks", **described(console_views.TaskPage))
def list_tasks(fleet: TheFleet, name: Name, after: After = "", limit: Limit = 100) -> Response:
    """The latest, newest first."""
    fleet.store.read(name)
    return as_json(console_views.latest_tasks(fleet, name, after, limit))


@router.get("/profiles/{name}/snapshots", **described(list[views.SnapshotView]))
def list_snapshots(fleet: TheFleet, name: Name) -> Response:
    return as_json(views.list_snapshots(fleet, name))


@router.post("/profiles/{name}/restore", **described(history.Restoration, Restore))
async def restore_profile(
    me: Admin,
    fleet: TheFleet,
    visits: TheVisits,
    name: Name,
    body: Annotated[Restore, Depends(body_of(Restore))],
) -> Response:
    """Role: admin."""
    return as_json(await visits.restore(fleet, name, body.snapshot, me.name))


@router.post("/profiles/{name}/login-link", **described(links.NewLoginLink))
def make_login_link(request: Request, me: Reviewer, fleet: TheFleet, name: Name) -> Response:
    """Role: reviewer. The link opens this profile's live browser, once. Its earlier link ends."""
    return as_json(links.create(request, fleet, name, me))


@router.post("/profiles/{name}/disable", **described(views.ProfileView))
def disable_profile(me: Admin, fleet: TheFleet, name: Name) -> Response:
    """Role: admin. A running task goes on."""
    registration.enable(fleet, name, False, me.name)
    return get_profile(fleet, name)


@router.post("/profiles/{name}/enable", **described(views.ProfileView))
def enable_profile(me: Admin, fleet: TheFleet, name: Name) -> Response:
    """Role: admin."""
    registration.enable(fleet, name, True, me.name)
    return get_profile(fleet, name)


@router.post("/tasks/{task}/reopen", **described(review.Reopening, Reopen))
def reopen_task(
    me: Reviewer, fleet: TheFleet, task: TaskId, body: Annotated[Reopen, Depends(body_of(Reopen))]
) -> Response:
    """Role: reviewer. A task that is done or cancelled starts over, so a finished payment is made again."""
    return as_json(review.reopen(fleet, task, me.name, body.note, body.attempts))


@router.get("/reviews", **described(console_views.IncidentPage))
def list_reviews(fleet: TheFleet, after: After = "", limit: Limit = 100) -> Response:
    """The incidents that wait for a verdict, oldest first."""
    return as_json(console_views.reviews(fleet, after, limit))


@router.get("/logouts", **described(console_views.ProfilePage))
def list_logouts(fleet: TheFleet, after: After = "", limit: Limit = 100) -> Response:
    """The profiles that are logged out, longest first."""
    return as_json(console_views.logouts(fleet, after, limit))


@router.get("/incidents", **described(console_views.IncidentPage))
def list_incidents(fleet: TheFleet, profile: str = "", after: After = "", limit: Limit = 100) -> Response:
    """The latest of the fleet or of one profile, newest first."""
    return as_json(console_views.latest_incidents(fleet, profile_or_all(profile), after, limit))


@router.get("/incidents/{incident}", **described(views.IncidentView))
def get_incident(fleet: TheFleet, incident: str) -> Response:
    return as_json(incident_view(fleet, console_views.incident(fleet, incident)))


@router.get("/incidents/{incident}/screenshot", **described("image/jpeg"))
def get_screenshot(fleet: TheFleet, incident: str) -> Response:
    if image := stored_replay.screenshot(fleet, console_views.incident(fleet, incident)):
        return Response(image, media_type="image/jpeg")
    raise HTTPException(404, "That incident has no screenshot.")


@router.get("/incidents/{incident}/replay", **described(console_views.ReplayView))
def get_replay(fleet: TheFleet, incident: str) -> Response:
    """Its frames, and what the worker did, oldest first."""
    found = console_views.incident(fleet, incident)
    return as_json(console_views.replay_view(fleet, found, f"{router.prefix}/incidents/{found.id}/frames"))


@router.get("/incidents/{incident}/frames/{number}", **described("image/jpeg"))
def get_frame(fleet: TheFleet, incident: str, number: int) -> Response:
    if image := stored_replay.read(fleet, console_views.incident(fleet, incident)).image(number):
        return Response(image, media_type="image/jpeg")
    raise HTTPException(404, "That incident has no such frame. Its `replay` lists those that it has.")


@router.post("/incidents/{incident}/verdict", **described(views.ProfileView, NewVerdict))
async def give_verdict(
    me: Reviewer,
    fleet: TheFleet,
    visits: TheVisits,
    incident: str,
    body: Annotated[NewVerdict, Depends(body_of(NewVerdict))],
) -> Response:
    """Role: reviewer. Refused with 409 unless its profile waits on this very incident."""
    ruling = Ruling(verdict=body.verdict, by=me.name, note=body.note, step_done=body.step_done)
    name = await visits.give_verdict(fleet, incident, ruling, body.confirm)
    return await run_in_threadpool(get_profile, fleet, name)


@router.post("/incidents/{incident}/harmless", **described(offers.AddedRules, Endpoint))
def call_harmless(
    me: Reviewer, fleet: TheFleet, incident: str, body: Annotated[Endpoint, Depends(body_of(Endpoint))]
) -> Response:
    """Role: reviewer. Adds a rule for each method and operation that was seen there."""
    return as_json(add_harmless_rules(fleet, incident, body, me.name))


def add_harmless_rules(fleet: Fleet, incident: str, at: Endpoint, author: str) -> offers.AddedRules:
    found = console_views.incident(fleet, incident)
    return offers.call_harmless(
        fleet, found, at.pattern, at.method, at.operation, author, profile_only=at.profile_only
    )


def profile_or_all(profile: str) -> str | None:
    return check_name("profile name", profile) if profile else None


@router.get("/rules", **described(list[editing.RuleView]))
def list_rules(fleet: TheFleet) -> Response:
    return as_json(editing.list_rules(fleet))


@router.post("/rules", **described(list[editing.RuleView], NewRule))
def add_rule(me: Admin, fleet: TheFleet, body: Annotated[NewRule, Depends(body_of(NewRule))]) -> Response:
    """Role: admin. Returns all the rules."""
    profile = None if body.profile is None else check_name("profile name", body.profile)
    rule = Rule(Risk(body.risk), body.pattern, profile, body.method, body.operation)
    editing.add_rule(fleet, rule, me.name, body.confirm)
    return list_rules(fleet)


@router.delete("/rules", **described(list[editing.RuleView]))
def remove_rule(
    _: Admin,
    fleet: TheFleet,
    risk: Literal["harmless", "sensitive"],
    pattern: str,
    profile: str = "",
    method: str = "",
    operation: str = "",
) -> Response:
    """Role: admin. Returns the rules that are left."""
    editing.remove_rule(
        fleet, Rule(Risk(risk), pattern, profile_or_all(profile), method or None, operation or None)
    )
    return list_rules(fleet)


@router.get("/rules/test", **described(editing.RuleTest))
def try_rules(
    fleet: TheFleet,
    url: str,
    method: str = "",
    operation: Annotated[list[str] | None, Query(description="Repeat it for a batch.")] = None,
    profile: str = "",
) -> Response:
    """The class that such a write gets, and why. Nothing is sent."""
    return as_json(editing.try_rules(fleet, url, method, operation or (), profile_or_all(profile)))


@router.get("/rules/suggestions", **described(list[Offer]))
def suggest_rules(fleet: TheFleet, profile: str = "") -> Response:
    """Rules for the writes behind the most reviews."""
    return as_json(offers.suggest(fleet, profile_or_all(profile)))


@router.post("/profiles/{name}/learn", **described(Learned, Pages))
async def learn_rules(
    me: Admin, fleet: TheFleet, visits: TheVisits, name: Name, body: Annotated[Pages, Depends(body_of(Pages))]
) -> Response:
    """Role: admin. Opens the pages, and answers with offers once the seconds have passed. It adds no rule."""
    return as_json(await visits.learn(fleet, name, body.urls, body.seconds, me.name))


class NewAnswer(Struct, frozen=True, forbid_unknown_fields=True):
    note: Annotated[str, Meta(max_length=MAX_TEXT_CHARS, description="The worker can read it.")] = ""


class NewApproval(NewAnswer, frozen=True, forbid_unknown_fields=True):
    harmless: Annotated[bool, Meta(description="Add the narrowest rule too, and do not ask again.")] = False


Answer = Annotated[NewAnswer, Depends(body_of(NewAnswer))]


def _contents(fleet: Fleet, approval_id: str) -> approvals.Contents:
    """What a request holds is shown only to those who may answer it."""
    if contents := approvals.contents(fleet, approval_id):
        return contents
    found = approvals.find(fleet, approval_id)
    raise ProfileLeaseError(
        f"Approval {found.id} is {found.status}, so its fields and screenshot are deleted."
    )


@router.get("/approvals", **described(list[ApprovalView]))
def list_approvals(fleet: TheFleet, profile: str = "", limit: Limit = 100) -> Response:
    """The writes that wait for an answer, oldest first."""
    return as_json(approvals.waiting(fleet, profile_or_all(profile), limit))


@router.get("/approvals/{approval}", **described(ApprovalView))
def get_approval(fleet: TheFleet, approval: str) -> Response:
    """Also after it has ended."""
    return as_json(approvals.find(fleet, approval))


@router.get("/approvals/{approval}/fields", **described(list[Field]))
def list_approval_fields(_: Reviewer, fleet: TheFleet, approval: str) -> Response:
    """Role: reviewer. They are a stranger's text. Refused with 409 once it no longer waits."""
    return as_json(_contents(fleet, approval).fields)


@router.get("/approvals/{approval}/screenshot", **described("image/jpeg"))
def get_approval_screenshot(_: Reviewer, fleet: TheFleet, approval: str) -> Response:
    """Role: reviewer. Refused with 409 once it no longer waits."""
    if image := _contents(fleet, approval).screenshot:
        return Response(image, media_type="image/jpeg")
    raise HTTPException(404, "That approval has no screenshot.")


@router.post("/approvals/{approval}/approve", **described(ApprovalView, NewApproval))
def approve(
    me: Reviewer, fleet: TheFleet, approval: str, body: Annotated[NewApproval, Depends(body_of(NewApproval))]
) -> Response:
    """Role: reviewer. Lets that one request leave, once, and waits up to 5 s to say what became of it.

    A late or second answer is refused with 409. With `harmless`, a late one still adds its rule.
    """
    if body.harmless:
        held.call_harmless(fleet, approval, me.name, body.note)
    else:
        approvals.answer(fleet, approval, approved=True, by=me.name, note=body.note)
    return as_json(approvals.once_delivered(fleet, approval))


@router.post("/approvals/{approval}/deny", **described(ApprovalView, NewAnswer))
def deny(me: Reviewer, fleet: TheFleet, approval: str, body: Answer) -> Response:
    """Role: reviewer. A late or second answer is refused with 409."""
    return as_json(approvals.answer(fleet, approval, approved=False, by=me.name, note=body.note))
