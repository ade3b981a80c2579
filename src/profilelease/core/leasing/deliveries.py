"""What became of a write after its approval. The trail knows, even if the guard has died since."""

from collections.abc import Sequence

from profilelease.core.records import Event
from profilelease.core.writes import outcomes
from profilelease.core.writes.approvals import Delivery
from profilelease.core.writes.ledger import WriteOutcome

MAX_EVENTS = 2000  # that are read, from its approval on


def in_trail(approval_id: str, events: Sequence[Event]) -> Delivery | None:
    """None if the trail no longer tells. `events` begin at its approval."""
    found = None
    for event in events:
        is_about_it, detail = event.detail.get("id") == approval_id, event.detail
        if is_about_it and event.kind == "approval":
            found = Delivery()
        elif is_about_it and event.kind == "write":
            found = Delivery(left=True)
        elif is_about_it and event.kind == "answer":
            outcome = WriteOutcome(detail["outcome"])
            found = Delivery(outcome is not WriteOutcome.NEVER_SENT, outcome, detail["status"])
        elif found and event.kind in ("released", "quarantined"):
            unanswered = WriteOutcome.UNKNOWN if found.left else WriteOutcome.NEVER_SENT
            return found if found.outcome else Delivery(found.left, unanswered)
    return found if len(events) < MAX_EVENTS or (found and found.left) else None


def in_words(delivery: Delivery) -> str:
    """Completes "It …"."""
    if delivery.outcome is None:
        return "has left, and the site has not answered yet" if delivery.left else "has not left yet"
    if not delivery.left:
        return "never left, because its site could not be reached or its lease ended first"
    return f"left, and {outcomes.in_words(delivery.outcome, delivery.status)}"
