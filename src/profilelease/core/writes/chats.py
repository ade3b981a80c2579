"""An agent's chat marks no steps. So what it has sent is remembered across its leases, and a repeat is asked about."""

from collections.abc import Sequence

from msgspec import Struct

from profilelease.core.writes.duplicates import Attempt, Moment
from profilelease.core.writes.ledger import Risk, WriteOutcome

KEPT_S = 7 * 86_400.0
MAX_KEPT = 200  # for each profile


class Chat(Struct, frozen=True):
    id: str
    idle_s: float  # it gives the profile back this long after its last call


class Sent(Struct, frozen=True, omit_defaults=True):
    """A sensitive write of a chat's that may have taken effect."""

    id: str
    digest: str  # keyed, and the same for a repeat in that chat
    at: float = 0.0
    outcome: WriteOutcome | None = None
    status: int | None = None


def is_remembered(attempt: Attempt) -> bool:
    """A page repeats its own reads, whatever their words. It does not repeat a form."""
    write = attempt.write
    return write.risk is Risk.SENSITIVE and (attempt.submission.after_input or write.form)


def may_repeat(attempt: Attempt) -> bool:
    """An agent whose click seems to have failed may try a script next."""
    return is_remembered(attempt) or (
        attempt.write.risk is Risk.SENSITIVE and attempt.submission.after_action
    )


def follows_script(attempt: Attempt, called_at: Moment) -> bool:
    """On the page where the agent's last call found it. What a page sends as it loads is its own."""
    return attempt.submission.after_action and attempt.submission.moment.loads == called_at.loads


def remember(kept: Sequence[Sent], sent: Sent) -> tuple[Sent, ...]:
    """`sent` is new, or has its outcome now. One that had no effect is forgotten."""
    others = [each for each in kept if each.id != sent.id and each.at > sent.at - KEPT_S]
    no_effect = sent.outcome in (WriteOutcome.REJECTED, WriteOutcome.NEVER_SENT)
    return tuple(others if no_effect else [*others, sent])[-MAX_KEPT:]
