"""What a lease asks of a person: an approval of a held write, or a question of the task's own."""

from enum import StrEnum
from typing import Any, ClassVar, Self

from msgspec import Struct
from msgspec.structs import replace

MAX_QUESTIONS = 20  # in one attempt at a task. One that asks in a loop must not page people without end


class Asked(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """It waits for one answer, for a bounded time, and no longer than its lease."""

    kind: ClassVar[str]  # in the store, the trail and the outbox

    id: str
    profile: str = ""
    task: str | None = None
    token: int | None = None  # of its lease
    asked_at: float = 0.0
    expires_at: float = 0.0

    status: StrEnum  # each kind has `waiting`, `expired` and `withdrawn`, besides its answers
    by: str | None = None
    note: str = ""  # the person's, or why it was withdrawn
    closed_at: float | None = None

    @property
    def subject(self) -> dict[str, Any]:
        """What the trail says that it is about."""
        raise NotImplementedError

    @property
    def waits(self) -> bool:
        return self.status == "waiting"

    @property
    def outcome(self) -> str:
        """Completes "It …"."""
        if self.waits:
            return "waits for an answer"
        if self.status == "expired":
            return f"had no answer in {self.expires_at - self.asked_at:.6g} s"
        return (
            f"was {self.status}" + (f" by {self.by}" if self.by else "") + f" ({self.note})" * bool(self.note)
        )

    def closed(self, status: str, at: float, note: str = "", by: str | None = None) -> Self:
        return replace(self, status=type(self.status)(status), by=by, note=note, closed_at=at)

    def as_of(self, now: float) -> Self:
        """It has expired even before anyone has written that down."""
        return self.closed("expired", self.expires_at) if self.waits and now >= self.expires_at else self


class QuestionStatus(StrEnum):
    WAITING = "waiting"
    ANSWERED = "answered"
    DECLINED = "declined"
    EXPIRED = "expired"
    WITHDRAWN = "withdrawn"  # its worker stopped waiting, or its browser or its lease ended


class Question(Asked, frozen=True, kw_only=True, omit_defaults=True):
    kind = "question"

    message: str  # the worker's, so a stranger's text
    reply: bool = False  # it wants a line of text. Otherwise it offers the task's tab
    host: str = ""  # of its lease: only a server there can reach the tab
    owner: str = ""  # the label of that lease, which names the host for a person
    taken: bool = False  # a person has come for the tab
    status: QuestionStatus = QuestionStatus.WAITING

    @property
    def subject(self) -> dict[str, str]:
        return {"message": self.message}
