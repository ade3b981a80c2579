"""What waits for a person's approval, what they are shown of it, and their answer."""

import time

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from profilelease.core.leasing import approving, deliveries
from profilelease.core.writes.approvals import Approval, ApprovalStatus, Delivery, Repeat
from profilelease.core.writes.fields import Field
from profilelease.host.clock import uptime_s
from profilelease.protocol.errors import InvalidInput
from profilelease.protocol.names import clip, printable
from profilelease.services.context import Fleet
from profilelease.services.views import ApprovalView, approval_view
from profilelease.store import console_queries, queries

MAX_LISTED = 1000
DELIVERY_WAIT_S = 5.0
_LOOK_EVERY_S = 0.1


class UnknownApproval(InvalidInput):
    """No approval has that id, or it is too old to be kept."""


class Contents(Struct, frozen=True):
    """Kept sealed, and only while the approval waits."""

    fields: list[Field]
    screenshot: bytes | None  # JPEG


def seal(fleet: Fleet, contents: Contents) -> bytes:
    return fleet.key.seal(msgspec.msgpack.encode(contents))


def waiting(fleet: Fleet, profile: str | None = None, limit: int = MAX_LISTED) -> list[ApprovalView]:
    """The oldest first."""
    return [approval_view(each) for each in queries.waiting(fleet.store, Approval, limit, profile)]


def find(fleet: Fleet, approval_id: str) -> ApprovalView:
    approval = read(fleet, approval_id).as_of(fleet.store.now())
    if (repeat := approval.repeats) and repeat.delivery and not repeat.delivery.outcome:
        approval = replace(approval, repeats=_with_delivery(fleet, repeat))  # its answer may have come since
    return approval_view(approval, _delivery(fleet, approval))


def once_delivered(fleet: Fleet, approval_id: str) -> ApprovalView:
    """Waits a little for the site's answer, if the write is approved."""
    end_s = uptime_s() + DELIVERY_WAIT_S
    while (view := find(fleet, approval_id)).delivery and not view.delivery.outcome and uptime_s() < end_s:
        time.sleep(_LOOK_EVERY_S)
    return view


def repeat_of(fleet: Fleet, digest: str) -> Repeat | None:
    repeat = queries.approval_repeat(fleet.store, digest)
    return repeat and _with_delivery(fleet, repeat)


def _with_delivery(fleet: Fleet, repeat: Repeat) -> Repeat:
    found = queries.asked(fleet.store, Approval, [repeat.id])  # unless it has been pruned
    return replace(repeat, delivery=_delivery(fleet, found[0]) if found else None)


def _delivery(fleet: Fleet, approval: Approval) -> Delivery | None:
    if approval.status is not ApprovalStatus.APPROVED or approval.answered_in is None:
        return None
    place = (approval.answered_in, 0)
    events = console_queries.events_from(fleet.store, approval.profile, place, deliveries.MAX_EVENTS)
    return deliveries.in_trail(approval.id, events)


def contents(fleet: Fleet, approval_id: str) -> Contents | None:
    """None unless it waits."""
    sealed = queries.sealed_approval(fleet.store, printable(approval_id))
    return msgspec.msgpack.decode(fleet.key.open(sealed), type=Contents) if sealed else None


def answer(fleet: Fleet, approval_id: str, *, approved: bool, by: str, note: str = "") -> ApprovalView:
    """Only the first answer counts. Any other raises, and says what became of the write."""
    change = fleet.store.update(
        read(fleet, approval_id).profile,
        lambda s: approving.answer(s, read(fleet, approval_id), approved, clip(by), clip(note)),
    )
    (closed,) = change.closed
    assert isinstance(closed, Approval)
    return approval_view(closed, Delivery() if approved else None)


def read(fleet: Fleet, approval_id: str) -> Approval:
    approval_id = printable(approval_id[:100])
    if found := queries.asked(fleet.store, Approval, [approval_id]):
        return found[0]
    raise UnknownApproval(f"There is no approval '{approval_id}'. Next: profilelease approvals")
