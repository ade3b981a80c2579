"""One task, and the way to reopen it."""

from typing import Annotated

from fastapi import APIRouter, Form
from starlette.requests import Request
from starlette.responses import Response

from profilelease.fleet import reopening
from profilelease.web.context import Reviewer, TaskId, TheFleet
from profilelease.web.form_results import Result, redirect
from profilelease.web.pages.common import Text
from profilelease.web.rendering import page

router = APIRouter(include_in_schema=False)


@router.get("/tasks/{task}")
def task_page(request: Request, fleet: TheFleet, task: TaskId) -> Response:
    found, refusal = reopening.preview(fleet, task)
    return page(request, "task", found=found, refusal=refusal)


@router.post("/tasks/{task}/reopen")
def reopen(
    request: Request,
    me: Reviewer,
    fleet: TheFleet,
    task: TaskId,
    attempts: Annotated[int, Form()],
    note: Text = "",
) -> Response:
    done = reopening.reopen(fleet, task, me.name, note, attempts)
    return redirect(request, Result(f"Reopened. {done.warning}"))
