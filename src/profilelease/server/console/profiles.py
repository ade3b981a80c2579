"""The whole fleet, one profile and one task, and what can be done to them."""

from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Form
from starlette.requests import Request
from starlette.responses import Response

from profilelease.core.leasing import leases
from profilelease.core.records import LoginStatus
from profilelease.core.recovery.timeline import LOGIN_WORDS
from profilelease.core.states import State
from profilelease.protocol.names import MAX_NAME_CHARS
from profilelease.server.context import Admin, Name, Reviewer, TaskId, TheFleet, TheVisits
from profilelease.server.forms import FEW, ROWS, Flag, Result, Text, redirect, typed
from profilelease.server.live import links
from profilelease.server.rendering import page
from profilelease.services import approvals, console_views, questions, views
from profilelease.services.context import Fleet
from profilelease.services.profiles import registration
from profilelease.services.recovery import review
from profilelease.store import console_queries
from profilelease.store.console_queries import MAX_COUNTED, Group

# The counts and the filter go by what a person means by these words, where the states alone would mislead.
_MEANT: dict[str, Group] = {
    State.MANUAL_REVIEW: Group.IN_REVIEW,
    State.AVAILABLE: Group.FREE,
    "out_of_use": Group.OUT_OF_USE,
}

router = APIRouter(include_in_schema=False)


@router.get("/")
def fleet_page(
    request: Request,
    fleet: TheFleet,
    state: State | Literal["", "out_of_use"] = "",
    tag: str = "",
    q: str = "",
    after: str = "",
) -> Response:
    tag, q, summary = typed(tag)[:MAX_NAME_CHARS], typed(q)[:MAX_NAME_CHARS], console_views.summary(fleet)
    among = (_MEANT.get(state) or State(state)) if state else None
    counts = _counts(fleet, summary)
    total, matches = counts.get(state, sum(summary.profiles.values())), None
    if tag or q:
        matches = len(
            console_views.find_names(fleet, among, tag, q, "", MAX_COUNTED + 1, every_spelling=True)
        )
    return page(
        request,
        "fleet",
        summary=summary,
        counts=counts,
        total=total,
        matches=matches,
        approvals=approvals.waiting(fleet, limit=FEW),
        questions=questions.waiting(fleet, limit=FEW),
        now=fleet.store.now(),
        waiting=console_views.reviews(fleet, "", FEW),
        logouts=console_views.logouts(fleet, "", FEW),
        found=console_views.find_profiles(fleet, among, tag, q, after, ROWS, every_spelling=True),
        profile_of_task=q and console_views.profile_of_task(fleet, q),
        is_tag=q and console_views.tag_spellings(fleet, q),
        filters={"state": state, "tag": tag, "q": q},
        after=after,
    )


def _counts(fleet: Fleet, summary: console_views.FleetView) -> dict[str, int]:
    counts = {
        str(state): summary.profiles[state] for state in reversed(State) if state is not State.INSPECTED
    }
    counts[State.MANUAL_REVIEW] = summary.reviews
    counts[State.AVAILABLE] -= summary.out_of_use
    return counts | {
        "out_of_use": summary.out_of_use + console_queries.count_taken_and_out_of_use(fleet.store)
    }


@router.get("/logouts")
def logouts_page(request: Request, fleet: TheFleet, after: str = "") -> Response:
    logouts = console_views.logouts(fleet, after, ROWS)
    return page(request, "logouts", summary=console_views.summary(fleet), logouts=logouts)


@router.get("/profiles/{name}")
def profile_page(
    request: Request, fleet: TheFleet, name: Name, after: str = "", tasks: str = "", incidents: str = ""
) -> Response:
    """`after`, `tasks` and `incidents` are the places in its three lists."""
    s = fleet.store.read(name)
    return page(
        request,
        "profile",
        profile=views.profile_view(fleet, s),
        why_not_watched=s.profile.lease and leases.why_not_watched(s, fleet.host),
        open_review=console_queries.open_review(fleet.store, name),
        approvals=approvals.waiting(fleet, name),
        questions=questions.waiting(fleet, name),
        now=fleet.store.now(),
        tasks=console_views.latest_tasks(fleet, name, tasks, FEW),
        incidents=console_views.latest_incidents(fleet, name, incidents, FEW),
        snapshots=views.list_snapshots(fleet, name),
        trail=console_views.trail(fleet, name, after, ROWS),
        count=partial(console_queries.count, fleet.store, name=name),
    )


@router.post("/profiles/{name}/enabled")
def set_enabled(request: Request, me: Admin, fleet: TheFleet, name: Name, enabled: Flag) -> Response:
    registration.enable(fleet, name, enabled, me.name)
    text = "Enabled." if enabled else "Disabled. It gets no new task, but a running one goes on."
    return redirect(request, Result(text))


@router.post("/profiles/{name}/login-link")
def make_login_link(request: Request, me: Reviewer, fleet: TheFleet, name: Name) -> Response:
    link = links.create(request, fleet, name, me)
    return redirect(request, Result("Made a login link, which ends any earlier one.", data=link))


@router.post("/profiles/{name}/check")
async def check_now(
    request: Request, me: Reviewer, fleet: TheFleet, visits: TheVisits, name: Name
) -> Response:
    found = await visits.check(fleet, name, me.name)
    status = LoginStatus(found.status)
    text = f"{LOGIN_WORDS[status].capitalize()}. {found.reason}"
    return redirect(request, Result(text, "good" if status is LoginStatus.OK else "warn"))


@router.post("/profiles/{name}/restore")
async def restore(
    request: Request, me: Admin, fleet: TheFleet, visits: TheVisits, name: Name, snapshot: Text
) -> Response:
    done = await visits.restore(fleet, name, snapshot, me.name)
    kept = [f"The files as they were are in snapshot {done.replaced}."] if done.replaced else []
    text = " ".join(
        [f"Restored snapshot {done.id}, so the login's status is unknown.", *kept, *done.warnings]
    )
    return redirect(request, Result(text, "warn" if done.warnings else "good"))


@router.get("/tasks/{task}")
def task_page(request: Request, fleet: TheFleet, task: TaskId) -> Response:
    found, refusal = review.preview_reopening(fleet, task)
    return page(request, "task", found=found, refusal=refusal and str(refusal))


@router.post("/tasks/{task}/reopen")
def reopen(
    request: Request,
    me: Reviewer,
    fleet: TheFleet,
    task: TaskId,
    attempts: Annotated[int, Form()],
    note: Text = "",
) -> Response:
    done = review.reopen(fleet, task, me.name, note, attempts)
    return redirect(request, Result(f"Reopened. {done.warning}"))
