"""What waits for a person: incidents for a verdict, and writes for an approval."""

from typing import Annotated, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Form, Query
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from profilelease.core.access import Role
from profilelease.core.confirmations import NeedsConfirmation
from profilelease.core.records import Incident, Ruling
from profilelease.core.recovery import timeline, verdicts
from profilelease.core.states import Verdict
from profilelease.core.writes.approvals import ApprovalStatus
from profilelease.protocol.errors import InvalidInput, ProfileLeaseError
from profilelease.server.api import routes
from profilelease.server.context import Reviewer, TheFleet, TheVisits
from profilelease.server.forms import FEW, ROWS, Fields, Flag, Result, Text, Ticked, Tone, redirect
from profilelease.server.rendering import page
from profilelease.services import approvals, console_views, questions, views
from profilelease.services.context import Fleet
from profilelease.services.rules import held, offers
from profilelease.store import console_queries

VerdictField = Annotated[Verdict, Form()]

router = APIRouter(include_in_schema=False)


@router.get("/incidents")
def incidents_page(request: Request, fleet: TheFleet, after: str = "", latest: str = "") -> Response:
    """`after` and `latest` are the places in its two lists."""
    return page(
        request,
        "incidents",
        summary=console_views.summary(fleet),
        waiting=console_views.reviews(fleet, after, ROWS),
        latest=console_views.latest_incidents(fleet, None, latest, 2 * FEW),
        total=console_queries.count(fleet.store, "incidents", None),
    )


@router.get("/incidents/{incident}")
def incident_page(request: Request, fleet: TheFleet, incident: str) -> Response:
    found = console_views.incident(fleet, incident)
    story, open_review = (
        console_views.story(fleet, found),
        console_queries.open_review(fleet.store, found.profile),
    )
    return page(
        request,
        "incident",
        incident=routes.incident_view(fleet, found),
        reasons=timeline.reasons(found),
        story=story,
        others=console_views.other_incidents_of_task(fleet, found),
        origin=console_views.origin(fleet, found),
        covering=console_views.review_that_covers(fleet, found),
        open_review=open_review,
        verdict_warnings=console_views.verdict_warnings(fleet, found) if open_review == found.id else {},
        already_decided=found.ruling and verdicts.already_decided(found),
        next_review=next(iter(console_queries.reviews(fleet.store, after="", limit=1)), None),
        marks=offers.marks(fleet, found, story.entries),
    )


@router.post("/incidents/{incident}/verdict")
async def give_verdict(
    request: Request,
    me: Reviewer,
    fleet: TheFleet,
    visits: TheVisits,
    incident: str,
    verdict: VerdictField,
    step_done: Flag = False,
    note: Text = "",
    confirmed: Text = "",
) -> Response:
    # The box belongs to `resume`, and stays ticked when the reviewer then picks another verdict.
    ruling = Ruling(verdict=verdict, by=me.name, note=note, step_done=step_done and verdict is Verdict.RESUME)
    await visits.give_verdict(fleet, incident, ruling, confirmed)
    return redirect(request)


@router.post("/incidents/{incident}/harmless")
def call_harmless(
    request: Request,
    me: Reviewer,
    fleet: TheFleet,
    incident: str,
    pattern: Text,
    profile_only: Flag,
    method: Text = "",
    operation: Text = "",
) -> Response:
    endpoint = routes.Endpoint(pattern, method or None, operation or None, profile_only)
    added = routes.add_harmless_rules(fleet, incident, endpoint, me.name)
    where = f"'{added.profile}' alone" if added.profile else "every profile"
    text = f"Marked harmless for {where}, from the next lease on. This changes no review."
    return redirect(request, Result(" ".join([text, *added.notices]), "warn" if added.notices else "good"))


def _chosen(fleet: Fleet, ids: list[str]) -> list[Incident]:
    if len(ids) > ROWS:
        raise InvalidInput(f"Tick at most {ROWS} incidents, then give the verdict.")
    return [console_views.incident(fleet, each) for each in dict.fromkeys(ids)]


@router.get("/verdicts")
def verdicts_page(
    request: Request,
    fleet: TheFleet,
    verdict: Verdict | None = None,
    incident: Annotated[list[str] | None, Query()] = None,
) -> Response:
    """Names the incidents that one verdict is about to cover, and afterwards what became of each."""
    chosen = _chosen(fleet, incident or []) if verdict else []
    waiting = [each for each in chosen if console_queries.open_review(fleet.store, each.profile) == each.id]
    return page(
        request,
        "verdicts",
        verdict=verdict,
        chosen=[views.incident_view(each) for each in chosen],
        waiting={each.id: console_views.verdict_warnings(fleet, each) for each in waiting},
    )


@router.post("/verdicts")
async def give_verdicts(
    request: Request,
    me: Reviewer,
    fleet: TheFleet,
    visits: TheVisits,
    verdict: VerdictField,
    incident: Ticked = None,
    again: Ticked = None,
    note: Text = "",
) -> Response:
    """Each stands alone: one that is refused does not hold up the rest. `again` has those that are confirmed."""
    if not incident:
        raise InvalidInput("Tick some incidents, then give the verdict.")
    ruling = Ruling(verdict=verdict, by=me.name, note=note)
    problems: dict[str, str | None] = {}
    for each in await run_in_threadpool(_chosen, fleet, incident):
        try:
            await visits.give_verdict(fleet, each.id, ruling, each.id in (again or ()))
            problems[each.id] = None
        except NeedsConfirmation:
            problems[each.id] = "It needs your tick."
        except ProfileLeaseError as error:
            problems[each.id] = str(error)
    resolved = sum(problem is None for problem in problems.values())
    text = f"{resolved} of {len(problems)} resolved as “{verdict}”."
    tone: Tone = "good" if resolved == len(problems) else "warn"
    result = Result(text, tone, problems, form="/verdicts", fields=Fields(note=note))
    return redirect(request, result, urlencode({"verdict": verdict, "incident": list(problems)}, doseq=True))


@router.get("/approvals")
def approvals_page(request: Request, fleet: TheFleet) -> Response:
    summary, waiting = console_views.summary(fleet), approvals.waiting(fleet)
    asked = questions.waiting(fleet)
    return page(
        request, "approvals", summary=summary, approvals=waiting, questions=asked, now=fleet.store.now()
    )


@router.get("/approvals/{approval}")
def approval_page(request: Request, fleet: TheFleet, approval: str) -> Response:
    # In this order, so that an answer in between never leaves a form without its fields.
    contents = approvals.contents(fleet, approval) if request.state.token.may(Role.REVIEWER) else None
    found = approvals.find(fleet, approval)
    both_waited = contents and found.repeats and found.repeats.status is ApprovalStatus.WAITING
    return page(
        request,
        "approval",
        twin=both_waited and found.repeats and approvals.find(fleet, found.repeats.id),
        approval=found,
        contents=contents,
        delivery=views.delivery_in_words(found.delivery),
        mark=held.marking(fleet, approval),
        incident=console_views.incident_after(fleet, found),
        next_approval=next(iter(approvals.waiting(fleet, limit=1)), None),
        now=fleet.store.now(),
    )


@router.post("/approvals/{approval}/answer")
def give_answer(
    request: Request,
    me: Reviewer,
    fleet: TheFleet,
    approval: str,
    answer: Annotated[Literal["approve", "deny", "harmless"], Form()],
    note: Text = "",
) -> Response:
    if answer == "harmless":
        held.call_harmless(fleet, approval, me.name, note)
        return redirect(request, Result("Marked harmless. This profile will not ask about it again.", "good"))
    approvals.answer(fleet, approval, approved=answer == "approve", by=me.name, note=note)
    return redirect(request)
