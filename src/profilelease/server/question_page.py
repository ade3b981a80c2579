"""A question's page and its forms, which a reviewer and the holder of its link share."""

from typing import Annotated, Literal

from fastapi import Form
from starlette.requests import Request
from starlette.responses import Response

from profilelease.core.access import Role
from profilelease.core.questions import Question
from profilelease.server import rendering
from profilelease.server.forms import Result, redirect
from profilelease.services import approvals, console_views, questions
from profilelease.services.context import Fleet
from profilelease.services.views import delivery_in_words

Choice = Annotated[Literal["answer", "decline"], Form()]
ApprovalChoice = Annotated[Literal["approve", "deny"], Form()]


def show(
    request: Request,
    fleet: Fleet,
    question: Question,
    path: str,
    *,
    wants_tab: bool,
    until: float | None = None,
) -> Response:
    """Its forms and its tab are under `path`. A link's page lasts `until` some moment, and dies with the question."""
    me, s = request.state.token, fleet.store.read(question.profile, or_blank=True)
    may_answer = question.waits and (me is None or me.may(Role.REVIEWER))
    tab_is_here = not question.reply and question.host == fleet.host
    held = questions.held_writes(fleet, question) if may_answer else []
    return rendering.page(
        request,
        "question",
        200 if me or question.waits else 410,
        question=question,
        account=s.profile.options.account or question.profile,
        path=path,
        may_answer=may_answer,
        tab_is_here=tab_is_here,
        shows_tab=may_answer and tab_is_here and wants_tab,
        held=[(view, contents) for view, contents in held if me or view.sent_by],
        incident=console_views.incident_after(fleet, question) if me else None,
        ends_at=min(question.expires_at, until or question.expires_at),
        now=s.now,
    )


def record(
    request: Request, fleet: Fleet, question: str, by: str, choice: str, reply: str, note: str
) -> Response:
    decline = choice == "decline"
    questions.answer(
        fleet, question, by=by, text=None if decline else reply or None, decline=decline, note=note
    )
    return redirect(request)


def record_approval(request: Request, fleet: Fleet, approval: str, by: str, choice: str) -> Response:
    approvals.answer(fleet, approval, approved=choice == "approve", by=by)
    view = approvals.once_delivered(fleet, approval)
    said = f"{view.status.capitalize()}: {view.method} {view.url} {delivery_in_words(view.delivery)}"
    return redirect(request, Result(said.rstrip()))
