"""The JSON API's part for the questions that tasks ask."""

from typing import Annotated

from fastapi import APIRouter, Depends
from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response

from profilelease.protocol.names import MAX_TEXT_CHARS
from profilelease.server.api.routes import Limit, profile_or_all
from profilelease.server.context import Reviewer, TheFleet, body_of, described
from profilelease.server.live import links
from profilelease.server.rendering import as_json
from profilelease.services import questions
from profilelease.services.views import QuestionView, question_view

router = APIRouter(prefix="/api/v1/questions", default_response_class=Response)


class NewQuestionAnswer(Struct, frozen=True, forbid_unknown_fields=True):
    text: Annotated[str, Meta(description="The reply, if one is wanted. Only the task sees it.")] | None = (
        None
    )
    decline: bool = False
    note: Annotated[str, Meta(max_length=MAX_TEXT_CHARS, description="It goes into the trail.")] = ""


@router.get("", **described(list[QuestionView]))
def list_questions(fleet: TheFleet, profile: str = "", limit: Limit = 100) -> Response:
    """Those that wait, oldest first. A `message` is a stranger's text."""
    return as_json(questions.waiting(fleet, profile_or_all(profile), limit))


@router.get("/{question}", **described(QuestionView))
def get_question(fleet: TheFleet, question: str) -> Response:
    """Also after it has ended."""
    return as_json(question_view(questions.find(fleet, question)))


@router.post("/{question}/answer", **described(QuestionView, NewQuestionAnswer))
def answer_question(
    me: Reviewer,
    fleet: TheFleet,
    question: str,
    body: Annotated[NewQuestionAnswer, Depends(body_of(NewQuestionAnswer))],
) -> Response:
    """Role: reviewer. A late or second answer is refused with 409."""
    return as_json(
        questions.answer(fleet, question, by=me.name, text=body.text, decline=body.decline, note=body.note)
    )


@router.post("/{question}/link", **described(links.NewLoginLink))
def make_question_link(request: Request, me: Reviewer, fleet: TheFleet, question: str) -> Response:
    """Role: reviewer. The link opens this one question, once. The profile's earlier link ends."""
    return as_json(links.create_for_question(request, fleet, question, me))
