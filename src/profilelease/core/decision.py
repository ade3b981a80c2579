"""The decision, a pure function from evidence to an outcome and its reason, and when a task may verify it away."""

from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from profilelease.core.change import Change, Situation
from profilelease.core.records import Condition, Evidence, Incident, Status, Stop, Task
from profilelease.core.states import Outcome
from profilelease.core.writes.ledger import Risk, Write

MAX_ATTEMPTS_WITHOUT_PROGRESS = 3

MAX_VERIFICATIONS = 3


def _not_stopped(e: Evidence) -> Iterator[str]:
    if e.stop is Stop.UNPROVEN:
        yield "the old browser is neither proven stopped nor cut off"
    elif e.directory is Condition.IN_USE:
        yield "a browser outside the lease holds the directory"


def _not_sound(e: Evidence) -> Iterator[str]:
    if e.directory in (Condition.MISSING, Condition.DAMAGED):
        yield f"the directory is {e.directory}"
    if e.directory is Condition.UNKNOWN:
        yield "the directory could not be shown to be sound"
    if e.proxy_differed:
        yield "the proxy differed from the one that the task began with"
    if e.review_rollback and e.storage_went_back_s is not None:
        yield f"site storage went back {e.storage_went_back_s:.0f} s with the lost host"
    if e.open_review:
        yield f"the review of incident {e.open_review} was already open"
    for reason in e.flags:
        yield f"the worker or its guard flagged it ({reason})"


def _sensitive_doubt(e: Evidence) -> Iterator[str]:
    for name in e.unfinished_steps:
        yield f"the sensitive step '{name}' is unfinished"
    if steps := [name for name in e.recent_sensitive_steps if name not in e.unfinished_steps]:
        yield f"the sensitive step '{steps[-1]}' has run, and the task could not skip it"
    sensitive = [w for w in e.writes if w.risk is Risk.SENSITIVE]
    forms = [w for w in e.writes if w.form and w.risk is not Risk.SENSITIVE]
    for writes, kind in ((sensitive, "a sensitive write"), (forms, "a form submission")):
        unknown = [w for w in writes if w.unanswered]
        yield from _about([w for w in unknown if w.status is None], f"{kind} is unanswered")
        yield from _about([w for w in unknown if w.status], f"{kind} met an error, and may have taken effect")
    recent = [w for w in sensitive if not w.unanswered and not w.accounted]
    yield from _about(recent, f"a sensitive write {_sent(e)}")


def _sent(e: Evidence) -> str:
    return "was sent" if e.checkpoint is None else "came after the last checkpoint"


def _done(e: Evidence) -> Iterator[str]:
    if e.done:
        yield "the task is recorded as done"


def _doubt(e: Evidence) -> Iterator[str]:
    recent = [w for w in e.writes if not w.accounted]
    yield from _about([w for w in recent if w.risk is Risk.PLAIN], f"a write {_sent(e)}")
    unwatched = [w for w in recent if w.risk is Risk.UNWATCHED]
    yield from _about(unwatched, f"unwatched traffic {_sent(e)}")
    if e.own_browser:
        yield "unwatched traffic may have come from a browser that the guard did not launch"
    late = [w for w in e.writes if w.accounted and not _is_named_above(w)]
    yield from _about(late, "a write was unanswered when its work was called finished")


def _is_named_above(write: Write) -> bool:
    return write.unanswered and (write.form or write.risk is Risk.SENSITIVE)


def _resumable(e: Evidence) -> Iterator[str]:
    if e.checkpoint is not None and not e.done:
        yield f"there is a checkpoint, '{e.checkpoint}'"
    finished = [name for name in e.finished_sensitive_steps if name not in e.recent_sensitive_steps]
    if finished and not e.done:
        yield f"the sensitive step '{finished[-1]}' is finished"


def _reached_network(e: Evidence) -> Iterator[str]:
    if e.reached_network:
        yield "nothing that the task sent is in doubt, and it has no progress to resume from"


def _about(writes: Sequence[Write], text: str) -> Iterator[str]:
    if writes:
        more = f" and {len(writes) - 1} more" if len(writes) > 1 else ""
        likeliest = max(reversed(writes), key=lambda w: (w.weighty, w.own))
        yield f"{text} ({likeliest.label}{more})"


class Row(NamedTuple):
    holds: Callable[[Evidence], Iterator[str]]
    outcome: Outcome
    summary: str


_REVIEW = Outcome.MANUAL_REVIEW
TABLE = (
    Row(_not_stopped, _REVIEW, "The old browser is neither proven stopped nor cut off, or a stranger's "
        "browser holds the directory"),
    Row(_not_sound, _REVIEW, "The directory is missing, damaged or cannot be judged; the proxy differed; the "
        "worker flagged it; a review was already open; or site storage went back, with too much "
        "localStorage to carry or under `--review-rollback`"),
    Row(_sensitive_doubt, _REVIEW, "A sensitive step is unfinished, a sensitive write is in doubt, or the "
        "outcome of a form submission is unknown"),
    Row(_done, Outcome.AVAILABLE, "The task is recorded as done"),
    Row(_doubt, _REVIEW, "Any other write, or unwatched traffic, is in doubt"),
    Row(_resumable, Outcome.RESUME_PENDING, "There is a checkpoint or a finished sensitive step"),
    Row(_reached_network, Outcome.RETRY, "The browser reached the network"),
)  # fmt: skip
OTHERWISE = "the account was never touched"


class Decision(NamedTuple):
    outcome: Outcome
    reason: str


def decide(evidence: Evidence) -> Decision:
    """The first row that holds decides. The reason lists what else would have led to the same."""
    rows = takewhile(lambda row: not (evidence.done and row.holds is _doubt), TABLE)
    holding = [(row.outcome, text) for row in rows for text in row.holds(evidence)]
    if not holding:
        return Decision(Outcome.AVAILABLE, _sentence([OTHERWISE]))
    outcome = holding[0][0]
    reasons = [text for each, text in holding if each is outcome]
    if outcome is Outcome.RESUME_PENDING and evidence.abandoned:
        return abandon(evidence, reasons)
    return Decision(outcome, _sentence(reasons))


def doubts_the_profile(evidence: Evidence) -> bool:
    """Is there a doubt that no look at the site could settle?"""
    return any(text for row in (_not_stopped, _not_sound) for text in row(evidence))


def abandon(evidence: Evidence, reasons: Sequence[str] = ()) -> Decision:
    """Nobody will resume the task. Half-done work needs a person; mere reading does not."""
    assert evidence.abandoned
    if evidence.ever_wrote:
        return Decision(
            _REVIEW, _sentence([evidence.abandoned, "the task has written to the account", *reasons])
        )
    return Decision(Outcome.RETRY, _sentence([evidence.abandoned, "the task wrote nothing", *reasons]))


def _sentence(reasons: Sequence[str]) -> str:
    text = "; ".join(reasons)
    return f"{text[0].upper()}{text[1:]}."


def can_verify(incident: Incident | None, task: Task | None) -> bool:
    if not (incident and task and incident.task == task.id):
        return False
    return can_settle(task) and not doubts_the_profile(incident.evidence)


def can_settle(task: Task) -> bool:
    """Does one unfinished sensitive step hold all the doubt? Only then does one answer settle it."""
    book = task.ledger
    return (
        task.status is Status.OPEN
        and task.verifications < MAX_VERIFICATIONS
        and not book.flags
        and len(book.unfinished) == 1
        # Nor may the worker have gone past the step: from a later checkpoint it would not come back to it.
        and set(book.recent_sensitive) == set(book.unfinished)
        and all(write.steps == book.unfinished for write in book.writes if not write.on_load)
        and not any(write.unconfirmed and write.unanswered for write in book.writes)  # of an inner step
    )


def wait_to_verify_s(s: Situation, verify_after_s: float) -> float:
    """What the old owner sent may still land. By the decision, it was stopped or cut off."""
    assert s.incident
    assert s.incident.decided_at is not None
    return (s.profile.decided_at or s.incident.decided_at) + verify_after_s - s.now


def is_verifying(s: Situation | Change) -> bool:
    lease = s.profile.lease
    return bool(lease and lease.review and lease.policy.has_task)
