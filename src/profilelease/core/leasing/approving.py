"""Asking a person about a held write, and the one answer that it gets.

What waits is part of the lease's record. So two answers are two commits on one profile, of which only
the first finds it waiting, and it ends with its lease.
"""

from msgspec.structs import replace

from profilelease.core.change import Change, Situation
from profilelease.core.leasing import leases
from profilelease.core.leasing.leases import fenced
from profilelease.core.writes.approvals import Approval, ApprovalStatus
from profilelease.protocol.errors import Busy, ProfileLeaseError


def _waiting(change: Change, approval_id: str) -> Approval | None:
    lease = change.profile.lease
    return next((each for each in lease.approvals if each.id == approval_id), None) if lease else None


@fenced
def ask(change: Change, approval: Approval, sealed: bytes, waited_s: float = 0.0) -> None:
    """`waited_s` is the time that its write has spent on an earlier question, which is out of date."""
    lease, task = change.profile.lease, change.own_task
    assert lease
    approval = replace(
        approval,
        profile=change.profile.name,
        task=task.id if task and task.named else None,
        token=lease.token,
        asked_at=change.now,
        expires_at=change.now + lease.terms.approve_within_s - waited_s,
    )
    change.set_lease(approvals=(*lease.approvals, approval))
    change.asked = (approval, sealed)
    repeats = approval.repeats.id if approval.repeats else None
    change.note("approval_asked", id=approval.id, write=approval.write.label, repeats=repeats)


def answer(s: Situation, known: Approval, approved: bool, by: str, note: str) -> Change:
    """A person's. `known` is the approval as it was read after `s`."""
    change, lease = Change(s), s.profile.lease
    waiting = _waiting(change, known.id)
    if waiting is None or known.status is not ApprovalStatus.WAITING:
        raise _too_late(known, known.outcome)
    if s.now >= waiting.expires_at:
        raise _too_late(known, replace(waiting, status=ApprovalStatus.EXPIRED).outcome)
    if lease is None or not leases.holds(s, lease.token):
        raise _too_late(known, "has lost its lease")
    if approved and s.now >= lease.expires_at:  # it would be recorded as in doubt, and the gate is shut
        raise Busy(
            f"The worker of '{known.profile}' has gone silent, so its write cannot leave now. Try again in a "
            "moment, or deny it.",
            profile=known.profile,
            task=known.task,
        )
    change.close_approval(waiting, ApprovalStatus.APPROVED if approved else ApprovalStatus.DENIED, note, by)
    return change


def _too_late(approval: Approval, outcome: str) -> ProfileLeaseError:
    return ProfileLeaseError(
        f"Approval {approval.id} takes no answer any more: the write {outcome}. Nothing has changed. "
        "Next: profilelease approvals",
        profile=approval.profile,
        task=approval.task,
    )


@fenced
def expire(change: Change, approval_id: str) -> None:
    """An answer that came first stands."""
    if waiting := _waiting(change, approval_id):
        change.close_approval(waiting, ApprovalStatus.EXPIRED)


@fenced
def withdraw(change: Change, approval_id: str, why: str) -> None:
    if waiting := _waiting(change, approval_id):
        change.close_approval(waiting, ApprovalStatus.WITHDRAWN, why)


@fenced
def void(change: Change, approved: Approval, why: str) -> None:
    """It was approved, and did not leave after all. So its repeat is not a second one."""
    change.close_approval(approved, ApprovalStatus.WITHDRAWN, f"{approved.by} approved it, but {why}")
