"""What waits for a person's approval, what they are shown of it, and their answer."""

import msgspec
from msgspec import Struct

from profilelease.core.leasing import approving
from profilelease.core.writes.approvals import Approval
from profilelease.core.writes.fields import Field
from profilelease.protocol.errors import InvalidInput
from profilelease.protocol.names import clip, printable
from profilelease.services.context import Fleet
from profilelease.services.views import ApprovalView, approval_view
from profilelease.store import queries

MAX_LISTED = 1000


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
    return approval_view(_read(fleet, approval_id).as_of(fleet.store.now()))


def contents(fleet: Fleet, approval_id: str) -> Contents | None:
    """None unless it waits."""
    sealed = queries.sealed_approval(fleet.store, printable(approval_id))
    return msgspec.msgpack.decode(fleet.key.open(sealed), type=Contents) if sealed else None


def answer(fleet: Fleet, approval_id: str, *, approved: bool, by: str, note: str = "") -> ApprovalView:
    """Only the first answer counts. Any other raises, and says what became of the write."""
    change = fleet.store.update(
        _read(fleet, approval_id).profile,
        lambda s: approving.answer(s, _read(fleet, approval_id), approved, clip(by), clip(note)),
    )
    (closed,) = change.closed
    assert isinstance(closed, Approval)
    return approval_view(closed)


def _read(fleet: Fleet, approval_id: str) -> Approval:
    approval_id = printable(approval_id[:100])
    if found := queries.asked(fleet.store, Approval, [approval_id]):
        return found[0]
    raise UnknownApproval(f"There is no approval '{approval_id}'. Next: profilelease approvals")
