"""A task's question, for those who are signed in."""

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response

from profilelease.server import question_page
from profilelease.server.context import Reviewer, TheFleet
from profilelease.server.forms import Result, Text, redirect
from profilelease.server.live import links
from profilelease.server.question_page import ApprovalChoice, Choice
from profilelease.services import questions

router = APIRouter(prefix="/questions/{question}", include_in_schema=False)


@router.get("")
def show_question(request: Request, fleet: TheFleet, question: str, tab: bool = False) -> Response:
    found = questions.find(fleet, question)
    return question_page.show(request, fleet, found, f"/questions/{found.id}", wants_tab=tab)


@router.post("/answer")
def answer_question(
    request: Request,
    me: Reviewer,
    fleet: TheFleet,
    question: str,
    choice: Choice,
    reply: Text = "",
    note: Text = "",
) -> Response:
    return question_page.record(request, fleet, question, me.name, choice, reply, note)


@router.post("/approvals/{approval}")
def answer_held_write(
    request: Request, me: Reviewer, fleet: TheFleet, approval: str, choice: ApprovalChoice
) -> Response:
    return question_page.record_approval(request, fleet, approval, me.name, choice)


@router.post("/link")
def make_question_link(request: Request, me: Reviewer, fleet: TheFleet, question: str) -> Response:
    link = links.create_for_question(request, fleet, question, me)
    return redirect(request, Result("Made a link for this question, which ends any earlier one.", data=link))
