"""What became of a write, and whether the step or the task that sent it is finished all the same."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from profilelease.core.sites import same_site
from profilelease.core.writes import offers
from profilelease.core.writes.duplicates import MAX_REMEMBERED, Attempt
from profilelease.core.writes.ledger import Excuse, Write, WriteOutcome

SENDS_BODY_ON = (307, 308)


class Row(NamedTuple):
    words: str  # completes "The write …"
    when: str
    fails_sensitive_step: Callable[[Write], bool]
    in_a_sensitive_step: str
    fails_other_work: Callable[[Write], bool]
    anywhere_else: str


_UNLESS_MADE_UP = "The step is not finished, unless the write is made up for."
OUTCOMES = {
    WriteOutcome.ACCEPTED: Row(
        "was accepted",
        "The site answered 2xx, or with a redirect. After 307 or 308, the next hop's outcome counts.",
        lambda w: False,
        "It vouches for the step's ordinary writes to the same site that have no answer.",
        lambda w: False,
        "Nothing follows.",
    ),
    WriteOutcome.REJECTED: Row(
        "was rejected",
        "The site answered 4xx, or with redirects that end at the profile's `--login-url`.",
        lambda w: True,
        _UNLESS_MADE_UP,
        lambda w: False,
        "It is the worker's business, since tests provoke a 4xx on purpose.",
    ),
    WriteOutcome.UNKNOWN: Row(
        "may or may not have taken effect",
        "The site answered 5xx or 408, since a gateway may give up on an order that was taken. Or no answer came.",
        lambda w: w.status is not None,  # the ledger keeps the doubt about one with no answer
        f"{_UNLESS_MADE_UP} With no answer the step finishes, but a write that is weighty, or that nothing "
        "vouches for, stays in doubt.",
        lambda w: (
            w.excuse is Excuse.REPEATABLE and (w.status is not None or w.failed) and (w.weighty or w.cut)
        ),
        "A weighty write stays in doubt, so the task is not done and goes to review. If it was repeatable and "
        "failed, the task is not done, but may be delivered again.",
    ),
    WriteOutcome.NEVER_SENT: Row(
        "was never sent",
        "The site could not be reached, or refused the browser's CORS preflight.",
        lambda w: True,
        _UNLESS_MADE_UP,
        lambda w: not w.unprompted,
        "If the worker prompted it, the step or task is not finished, unless the write is made up for.",
    ),
}


def of_answer(status: int | None, *, ends_at_login: bool = False) -> WriteOutcome:
    if status is None or status >= 500 or status == 408:
        return WriteOutcome.UNKNOWN
    # A write that is sent on has done nothing yet. Its next hop makes up for it.
    failed = status >= 400 or ends_at_login or status in SENDS_BODY_ON
    return WriteOutcome.REJECTED if failed else WriteOutcome.ACCEPTED


def in_words(outcome: WriteOutcome, status: int | None) -> str:
    """Completes "The write …"."""
    if outcome is WriteOutcome.NEVER_SENT:
        how = "its site could not be reached" if status is None else "its site refused the preflight"
    elif status in SENDS_BODY_ON:
        return f"was sent on to another address (answered {status})"
    elif outcome is WriteOutcome.REJECTED and status and status < 400:
        how = "it led to the login page"
    else:
        how = "no answer came" if status is None else f"answered {status}"
    return f"{OUTCOMES[outcome].words} ({how})"


def if_noise(write: Write) -> str:
    """The rule that would excuse it, as a sentence to end an error with."""
    commands = [f"profilelease rules add {offers.as_typed(rule)}" for rule in offers.narrowest(write)]
    condition = "only noise, and never a purchase" if write.weighty else "only noise"
    return f" If that write is {condition}, excuse it with: {' && '.join(commands)}" if commands else ""


class _Own(Struct, eq=False):
    attempt: Attempt
    sent_at: int
    ended: Write | None = None  # with its outcome
    ended_at: int = 0
    accepted_again: bool = False
    with_same_key: bool = False
    outlived_step: bool = False

    @property
    def so_far(self) -> Write | None:
        """With its outcome. A write whose preflight still has no answer has not been sent."""
        if self.ended is None and self.attempt.preflight and self.attempt.submission.after_input:
            return replace(self.attempt.write, outcome=WriteOutcome.NEVER_SENT)
        return self.ended

    @property
    def made_up_for(self) -> bool:
        unknown = self.ended is None or self.ended.outcome is WriteOutcome.UNKNOWN
        # Twice is no cure for what may have happened once, unless the worker has said that twice is fine.
        once_only = self.attempt.write.excuse is not Excuse.REPEATABLE
        return self.with_same_key if unknown and once_only else self.accepted_again


class OwnWrites:
    """One task's own writes, for as long as they are open or leave some work unfinished."""

    def __init__(self) -> None:
        self._clock = itertools.count(1)  # orders the events; it tells no time
        self._by_id: dict[str, _Own] = {}
        self._alike: dict[object, dict[str, _Own]] = {}  # those that could make up for each other
        self._weighty_sent_at = self._weighty_accepted_at = 0  # the latest, of those that were accepted

    @property
    def full(self) -> bool:
        return len(self._by_id) >= MAX_REMEMBERED

    def now(self) -> int:
        return next(self._clock)

    def sent(self, attempt: Attempt) -> None:
        if attempt.write.own:
            self._by_id[attempt.write.id] = own = _Own(attempt, self.now())
            self._alike.setdefault(_likeness(attempt), {})[attempt.write.id] = own

    def ended(self, write: Write) -> list[str]:
        """`write` has its outcome. Returns the ids of the unknown writes that are made up for now."""
        if (own := self._by_id.get(write.id)) is None:
            return []
        own.ended, own.ended_at = write, self.now()
        alike = list(self._alike[_likeness(own.attempt)].values())
        if write.outcome is WriteOutcome.ACCEPTED:
            if write.weighty and not (write.third_party or write.looking or own.attempt.preflight):
                self._weighty_sent_at = max(self._weighty_sent_at, own.sent_at)
                self._weighty_accepted_at = own.ended_at
            for old in alike:
                if old.sent_at < own.sent_at and same_site(old.attempt.write.url, write.url):
                    old.accepted_again = True
                    old.with_same_key |= old.attempt.fingerprint.shares_key(own.attempt.fingerprint)
        settled = [each.ended for each in alike if each.ended and each.made_up_for]
        for each in settled if _matters(write) else (*settled, write):
            self.forget(each.id)
        return [each.id for each in settled if each.outcome is WriteOutcome.UNKNOWN]

    def forget(self, write_id: str) -> None:
        if own := self._by_id.pop(write_id, None):
            likeness = _likeness(own.attempt)
            del self._alike[likeness][write_id]
            if not self._alike[likeness]:
                del self._alike[likeness]

    def step_ended(self, name: str, *, on_trust: bool) -> None:
        """`on_trust`: it has finished without a look at the site, so a write that is still open can undo that."""
        for own in list(self._by_id.values()):
            write = own.ended or own.attempt.write
            if name in write.steps:
                own.outlived_step = on_trust and own.ended is None
                if not (own.outlived_step or (write.weighty and write.outcome is WriteOutcome.UNKNOWN)):
                    self.forget(write.id)

    def fails_finished_step(self, write_id: str) -> bool:
        """Would this ordinary write's outcome have kept its step from finishing, had it come in time?"""
        own = self._by_id.get(write_id)
        if not (own and own.outlived_step and own.ended) or own.ended.weighty:
            return False
        self.forget(write_id)
        return own.attempt.submission.after_input and self._fails_step(own, own.ended)

    def why_unfinished(self, *, sensitive_step: str | None = None, since: int | None = None) -> str:
        """Of that sensitive step, of an ordinary step that began `since`, or else of the task. Empty if finished."""
        failures = self._of_step(sensitive_step) if sensitive_step else self._of_other_work(since)
        # The weighty one is most likely the work itself.
        if (write := max(reversed(list(failures)), key=lambda w: w.weighty, default=None)) is None:
            return ""
        assert write.outcome
        return f"{write.label} {in_words(write.outcome, write.status)}.{if_noise(write)}"

    def _of_step(self, name: str) -> Iterator[Write]:
        for own in self._by_id.values():
            if (write := own.so_far) and name in write.steps and self._fails_step(own, write):
                yield write

    def _fails_step(self, own: _Own, write: Write) -> bool:
        outdone = own.sent_at < self._weighty_sent_at or 0 < own.ended_at < self._weighty_accepted_at
        counts = write.weighty or not (write.unprompted or outdone)
        return counts and write.outcome is not None and OUTCOMES[write.outcome].fails_sensitive_step(write)

    def _of_other_work(self, since: int | None) -> Iterator[Write]:
        for own in self._by_id.values():
            w = own.so_far if since is None else own.ended  # an ordinary step's end waits for nothing
            counts = own.sent_at > (since or 0) and not own.attempt.write.steps
            if counts and w and w.outcome and OUTCOMES[w.outcome].fails_other_work(w):
                yield w


def _likeness(attempt: Attempt) -> object:
    """With no operation to go by, two forms are alike, and so are two scripts' writes with the same body."""
    write, fingerprint = attempt.write, attempt.fingerprint
    if attempt.preflight:
        return fingerprint.purpose
    return fingerprint.purpose, bool(write.operations) or write.form or fingerprint.body


def _matters(write: Write) -> bool:
    """Could it leave work unfinished, or stay in doubt until it is made up for?"""
    assert write.outcome
    if write.outcome is WriteOutcome.ACCEPTED or (write.unprompted and not write.weighty):
        return False
    in_doubt = write.weighty and write.outcome is WriteOutcome.UNKNOWN
    return bool(write.steps) or in_doubt or OUTCOMES[write.outcome].fails_other_work(write)
