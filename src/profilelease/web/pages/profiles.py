"""One profile, and what can be done to it."""

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response

from profilelease.core.records import LoginStatus
from profilelease.core.timeline import LOGIN_WORDS
from profilelease.fleet import approvals
from profilelease.fleet.profiles import registration
from profilelease.fleet.reporting import console_views, snapshot_views, views
from profilelease.store import console_queries
from profilelease.web import link_pages
from profilelease.web.context import Admin, Name, Reviewer, TheFleet, TheVisits
from profilelease.web.form_results import Result, redirect
from profilelease.web.pages.common import FEW, ROWS, Flag, Text
from profilelease.web.rendering import page

router = APIRouter(include_in_schema=False)


@router.get("/profiles/{name}")
def profile_page(
    request: Request, fleet: TheFleet, name: Name, after: str = "", tasks: str = "", incidents: str = ""
) -> Response:
    """`after`, `tasks` and `incidents` are the places in its three lists."""
    return page(
        request,
        "profile",
        profile=views.profile_view(fleet, fleet.store.read(name)),
        open_review=console_queries.open_review(fleet.store, name),
        approvals=approvals.waiting(fleet, name),
        now=fleet.store.now(),
        tasks=console_views.latest_tasks(fleet, name, tasks, FEW),
        incidents=console_views.latest_incidents(fleet, name, incidents, FEW),
        snapshots=snapshot_views.list_snapshots(fleet, name),
        trail=console_views.trail(fleet, name, after, ROWS),
        places={"after": after, "tasks": tasks, "incidents": incidents},
    )


@router.post("/profiles/{name}/enabled")
def set_enabled(request: Request, me: Admin, fleet: TheFleet, name: Name, enabled: Flag) -> Response:
    registration.enable(fleet, name, enabled, me.name)
    text = "Enabled." if enabled else "Disabled. It gets no new task, but a running one goes on."
    return redirect(request, Result(text))


@router.post("/profiles/{name}/login-link")
def make_login_link(request: Request, me: Reviewer, fleet: TheFleet, name: Name) -> Response:
    link = link_pages.create(request, fleet, name, me)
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
