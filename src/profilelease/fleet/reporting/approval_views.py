"""What `approvals --json`, the HTTP API and the webhook report of an approval. Add fields, never change one."""

from datetime import datetime

from msgspec import Struct

from profilelease.core.writes.approvals import Approval, ApprovalStatus
from profilelease.core.writes.ledger import Risk
from profilelease.fleet.reporting.views import moment


class RepeatView(Struct, frozen=True):
    id: str
    status: ApprovalStatus  # as it was when the repeat came
    asked_at: datetime
    by: str | None
    times_approved: int


class ApprovalView(Struct, frozen=True, kw_only=True):
    """It holds none of the request's fields."""

    id: str
    profile: str
    task: str | None
    method: str
    url: str
    operation: str | None
    risk: Risk
    why: str
    incomplete: bool
    repeats: RepeatView | None
    sent_before: tuple[str, ...]
    asked_at: datetime
    expires_at: datetime
    status: ApprovalStatus
    by: str | None
    note: str
    closed_at: datetime | None


def approval_view(approval: Approval) -> ApprovalView:
    write, r = approval.write, approval.repeats
    return ApprovalView(
        id=approval.id,
        profile=approval.profile,
        task=approval.task,
        method=write.method,
        url=write.url,
        operation=write.operation,
        risk=write.risk,
        why=write.why,
        incomplete=approval.incomplete,
        repeats=RepeatView(r.id, r.status, moment(r.asked_at), r.by, r.times_approved) if r else None,
        sent_before=approval.sent_before,
        asked_at=moment(approval.asked_at),
        expires_at=moment(approval.expires_at),
        status=approval.status,
        by=approval.by,
        note=approval.note,
        closed_at=moment(approval.closed_at) if approval.closed_at else None,
    )


def repeat_warning(view: ApprovalView) -> str | None:
    """What a person must know before they answer a repeat."""
    if (r := view.repeats) is None:
        return None
    when = f"{r.asked_at:%Y-%m-%d %H:%M:%S} UTC"
    if r.times_approved:
        times = "once" if r.times_approved == 1 else f"{r.times_approved} times"
        return f"This is a repeat: the same was approved {times} before, last by {r.by} at {when}."
    if r.status is ApprovalStatus.WAITING:
        return f"This is a repeat: the same was still waiting as approval {r.id}. Approve at most one."
    earlier = f"denied by {r.by}" if r.status is ApprovalStatus.DENIED else "never sent"
    return f"This is a repeat: the same was asked at {when}, and {earlier}."
