"""Asking a person about a held write, and their answer."""

from msgspec.structs import replace

from profilelease.core.change import Change, Situation
from profilelease.core.leasing import asking
from profilelease.core.leasing.leases import fenced
from profilelease.core.writes.approvals import Approval, ApprovalStatus
from profilelease.protocol.errors import Busy


@fenced
def ask(change: Change, approval: Approval, sealed: bytes, waited_s: float = 0.0) -> None:
    """`waited_s` is the time that its write has spent on an earlier question, which is out of date."""
    assert change.profile.lease
    within_s = change.profile.lease.terms.approve_within_s - waited_s
    asking.begin(change, approval, within_s, sealed, repeats=approval.repeats and approval.repeats.id)


def answer(s: Situation, known: Approval, approved: bool, by: str, note: str) -> Change:
    """A person's. `known` is the approval as it was read after `s`."""
    asking.check_waiting(s, known)
    change, lease = Change(s), s.profile.lease
    assert lease
    if approved and s.now >= lease.expires_at:  # it would be recorded as in doubt, and the gate is shut
        raise Busy(
            f"The worker of '{known.profile}' has gone silent, so its write cannot leave now. Try again in a "
            "moment, or deny it.",
            profile=known.profile,
            task=known.task,
        )
    known = replace(known, answered_in=s.profile.version)
    change.close(known, ApprovalStatus.APPROVED if approved else ApprovalStatus.DENIED, note, by)
    return change


@fenced
def let_pass(change: Change, approval_id: str, by: str) -> None:
    """`by` has called such writes harmless. An answer that came first stands."""
    assert change.profile.lease
    for waiting in change.profile.lease.approvals:
        if waiting.id == approval_id:
            answered = replace(waiting, answered_in=change.profile.version)
            change.close(answered, ApprovalStatus.APPROVED, "a harmless rule now covers it", by)


@fenced
def void(change: Change, approved: Approval, why: str) -> None:
    """It was approved, and did not leave after all. So its repeat is not a second one."""
    change.close(approved, ApprovalStatus.WITHDRAWN, f"{approved.by} approved it, but {why}")
