"""The answer "Harmless, do not ask again" to a write that was held for approval."""

import contextlib

from profilelease.core.writes.approvals import ApprovalStatus
from profilelease.protocol.errors import InvalidInput, ProfileLeaseError
from profilelease.services import approvals
from profilelease.services.context import Fleet
from profilelease.services.rules import offers
from profilelease.services.rules.editing import add_rules
from profilelease.services.rules.offers import Marking


def marking(fleet: Fleet, approval_id: str) -> Marking | None:
    """What that answer would do. It outlasts the wait, since a page's noise is gone as soon as the page is."""
    approval = approvals.read(fleet, approval_id)
    is_denied = approval.status is ApprovalStatus.DENIED
    return None if is_denied else offers.for_held_write(fleet, approval.write, approval.profile)


def call_harmless(fleet: Fleet, approval_id: str, by: str, note: str = "") -> Marking:
    """Add the narrowest rules for its profile, which its guard takes up, and approve it if it still waits."""
    if (found := marking(fleet, approval_id)) is None:
        raise InvalidInput(
            "That write cannot be called harmless here: it is sensitive, was denied, or fits no narrow rule. Nothing "
            "has changed. Answer it alone, or let an admin add a rule."
        )
    add_rules(fleet, found.rules, by, confirmed=False)
    with contextlib.suppress(ProfileLeaseError):  # the rule stands, and the approval says what became of it
        approvals.answer(fleet, approval_id, approved=True, by=by, note=note)
    return found
