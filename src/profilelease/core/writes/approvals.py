"""Which writes wait for a person, and the record of one that does."""

from collections import Counter
from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct

from profilelease.core.questions import Asked
from profilelease.core.terms import Approve
from profilelease.core.writes import refusals
from profilelease.core.writes.classes import Circumstances, classify
from profilelease.core.writes.ledger import Excuse, Risk, Write, WriteOutcome
from profilelease.core.writes.requests import Request

MAX_WAITING = 20  # of one lease, at once
MAX_SENT_BEFORE = 20  # that a question lists
MAX_APPROVALS_IN_A_ROW = 3  # that one mark waits for: a card's token, then its charge
MAX_UNANSWERED_IN_A_ROW = 100  # a page that withdraws each write must not page people without end


class ApprovalStatus(StrEnum):
    WAITING = "waiting"
    APPROVED = "approved"
    DENIED = "denied"
    EXPIRED = "expired"
    WITHDRAWN = "withdrawn"  # its page, its step or its lease ended before it could leave


class Delivery(Struct, frozen=True):
    """What has become of a write that was let go. This shape is public."""

    left: bool = False
    outcome: WriteOutcome | None = None  # None while that is open
    status: int | None = None  # the site's answer


class Repeat(Struct, frozen=True):
    """The same task has asked for the same thing before."""

    id: str  # of the latest that was approved, or else of the latest
    status: ApprovalStatus
    asked_at: float
    by: str | None
    times_approved: int
    closed_at: float | None = None
    delivery: Delivery | None = None


class Approval(Asked, frozen=True, kw_only=True, omit_defaults=True):
    """Its write has the same id in the trail."""

    kind = "approval"

    write: Write
    digest: str  # keyed, and the same for a repeat
    incomplete: bool = False  # a person cannot be shown all that it sends
    repeats: Repeat | None = None
    sent_before: tuple[str, ...] = ()  # by the worker, to the same site, since this write's page was loaded
    status: ApprovalStatus = ApprovalStatus.WAITING
    answered_in: int | None = None  # the profile's version, which is a place in its trail

    @property
    def subject(self) -> dict[str, str]:
        return {"write": self.write.label}


def unexcused(request: Request, c: Circumstances) -> tuple[Request, Circumstances]:
    """That a write may be sent again does not say that anybody wants it sent once."""
    steps = [step for step in c.steps if step.sensitive]
    return request._replace(beacon=False), Circumstances(c.rules, steps, third_party=c.third_party)


def may_change_the_order(write: Write, *, after_input: bool) -> bool:
    """Should a person who is asked about another write to its site know of it? A harmless one can fill a cart."""
    noise = write.excuse in (Excuse.TELEMETRY, Excuse.GRAPHQL_QUERY, Excuse.BEACON, Excuse.IDLE)
    return not noise and (after_input or not write.unprompted)


def listed(labels: Sequence[str]) -> tuple[str, ...]:
    """The latest, each once with its number."""
    lines = [label if times == 1 else f"{label}, {times} times" for label, times in Counter(labels).items()]
    earlier = len(lines) - MAX_SENT_BEFORE
    return (f"{earlier} earlier ones", *lines[earlier:]) if earlier > 0 else tuple(lines)


def is_needed(level: Approve | None, request: Request, c: Circumstances) -> bool:
    if level is None or refusals.only_reads(request, c.rules):
        return False
    if level is Approve.ALL:
        return True
    # A step is no reason to refuse what cannot be asked about: most pages keep a WebSocket open.
    request, c = unexcused(request, c._replace(steps=()) if request.unwatched else c)
    return classify(request, c).risk is Risk.SENSITIVE
