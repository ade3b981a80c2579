"""An agent's chat marks no steps. So what it has sent is remembered across its leases, and a repeat is asked about."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from profilelease.core.writes.duplicates import Attempt, Moment
from profilelease.core.writes.ledger import Risk, Write, WriteOutcome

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

    def ended(self, write: Write) -> "Sent":
        return replace(self, outcome=write.outcome, status=write.status)


def is_remembered(attempt: Attempt) -> bool:
    """A page repeats its own reads, whatever their words. It does not repeat a form."""
    write = attempt.write
    return write.risk is Risk.SENSITIVE and (attempt.submission.after_input or write.form)


def may_repeat(attempt: Attempt) -> bool:
    """An agent whose click seems to have failed may try a script next."""
    return is_remembered(attempt) or (
        attempt.write.risk is Risk.SENSITIVE and attempt.submission.after_action
    )


def follows_script(attempt: Attempt, told_at: Moment) -> bool:
    """On a page that the agent had at its last report. What a page sends as it loads is its own."""
    return attempt.submission.after_action and attempt.submission.moment.loads == told_at.loads


class Scripted:
    """Which sensitive writes are an agent's although no input caused them.

    A snapshot runs scripts too, so that is known only when the call ends and says whether it was meant to act.
    """

    def __init__(self) -> None:
        self._of_call: dict[str, Sent] = {}  # by the write's id
        self._last_call_acted = False  # and stayed on its page
        self._pages_own: set[str] = set()  # digests of what pages have sent by themselves

    def leaves(self, attempt: Attempt, told_at: Moment) -> list[Sent]:
        """Returns it if it is known to be the agent's."""
        sent = Sent(attempt.write.id, attempt.digest)
        if not follows_script(attempt, told_at):
            return self._sort([sent], acted=False)
        if attempt.submission.moment.actions == told_at.actions:
            return self._sort([sent], acted=self._last_call_acted)
        if len(self._of_call) < MAX_KEPT:
            self._of_call[sent.id] = sent
        return []

    def ended(self, write: Write) -> None:
        if sent := self._of_call.get(write.id):
            self._of_call[write.id] = sent.ended(write)

    def call_ended(self, *, acted: bool, loaded: bool) -> list[Sent]:
        """Returns those of the call's that are the agent's."""
        sent, self._of_call, self._last_call_acted = list(self._of_call.values()), {}, acted and not loaded
        return self._sort(sent, acted=acted)

    def _sort(self, sent: list[Sent], *, acted: bool) -> list[Sent]:
        if acted:
            return [each for each in sent if each.digest not in self._pages_own]
        if len(self._pages_own) < MAX_KEPT:
            self._pages_own.update(each.digest for each in sent)
        return []


def remember(kept: Sequence[Sent], sent: Sent) -> tuple[Sent, ...]:
    """`sent` is new, or has its outcome now. One that had no effect is forgotten."""
    others = [each for each in kept if each.id != sent.id and each.at > sent.at - KEPT_S]
    no_effect = sent.outcome in (WriteOutcome.REJECTED, WriteOutcome.NEVER_SENT)
    return tuple(others if no_effect else [*others, sent])[-MAX_KEPT:]
