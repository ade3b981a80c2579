"""A task that comes back to look at the site, and settles its own doubt."""

from profilelease.core import decision
from profilelease.core.change import Change, Situation
from profilelease.core.records import Incident, Status, Task

MAX_VERIFICATIONS = 3


def is_possible(incident: Incident | None, task: Task | None) -> bool:
    if not (incident and task and incident.task == task.id):
        return False
    return can_settle(task) and not decision.doubts_the_profile(incident.evidence)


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


def wait_s(s: Situation, verify_after_s: float) -> float:
    """What the old owner sent may still land. By the decision, it was stopped or cut off."""
    assert s.incident
    assert s.incident.decided_at is not None
    return s.incident.decided_at + verify_after_s - s.now


def is_under_way(s: Situation | Change) -> bool:
    lease = s.profile.lease
    return bool(lease and lease.review and lease.policy.has_task)
