"""The questions that tasks wait on, and a person's answer."""

from profilelease.core.leasing import asking
from profilelease.core.questions import Question
from profilelease.protocol.errors import InvalidInput
from profilelease.protocol.names import clip, printable
from profilelease.services import approvals
from profilelease.services.approvals import MAX_LISTED
from profilelease.services.context import Fleet
from profilelease.services.views import ApprovalView, QuestionView, question_view
from profilelease.store import queries


class UnknownQuestion(InvalidInput):
    """No question has that id, or it is too old to be kept."""


def waiting(fleet: Fleet, profile: str | None = None, limit: int = MAX_LISTED) -> list[QuestionView]:
    """The oldest first."""
    return [question_view(each) for each in queries.waiting(fleet.store, Question, limit, profile)]


def find(fleet: Fleet, question_id: str) -> Question:
    question_id = printable(question_id[:100])
    if found := queries.asked(fleet.store, Question, [question_id]):
        return found[0].as_of(fleet.store.now())
    raise UnknownQuestion(f"There is no question '{question_id}'. Next: profilelease questions")


def held_writes(fleet: Fleet, question: Question) -> list[tuple[ApprovalView, approvals.Contents]]:
    """What waits for approval in the tab that it offers. The worker may have left a timer there."""
    held = approvals.waiting(fleet, question.profile) if question.waits and not question.reply else []
    return [(each, contents) for each in held if (contents := approvals.contents(fleet, each.id))]


def answer(
    fleet: Fleet, question_id: str, *, by: str, text: str | None = None, decline: bool = False, note: str = ""
) -> QuestionView:
    """Only the first answer counts. Any other raises, and says what became of the question."""
    question = find(fleet, question_id)
    asking.check_reply(question, text, declined=decline)
    sealed = fleet.key.seal(text.encode()) if text else None
    fleet.store.update(
        question.profile,
        lambda s: asking.answer(
            s, find(fleet, question_id), clip(by), clip(note), declined=decline, sealed_reply=sealed
        ),
    )
    return question_view(find(fleet, question_id))
