"""Telling a page's long poll, which no mark waits for, from a slow write that may be the worker's work."""

from typing import Any, NamedTuple

from profilelease.core.sites import same_site
from profilelease.core.writes.duplicates import Attempt, Moment
from profilelease.core.writes.ledger import Ledger, Write, WriteOutcome

HELD_S = 1.0  # a site that answers sooner has not waited for news
REPEATS_WITHIN_S = 1.0
MAX_WRITES_IN_A_ROW = 3  # that a mark follows, where each answer causes the next
MAX_WRITES_OF_WORK = 4 * MAX_WRITES_IN_A_ROW  # as many as the marks of a usual task follow
MAX_REMEMBERED = 100


class Run(NamedTuple):
    """Ordinary writes with the same URL and body from one frame, each sent as soon as the last was accepted."""

    first: Attempt
    latest: Attempt
    untouched: bool  # nothing had been done on its page before the first
    inputs: int | None  # so many had reached its page in time for the latest, and were not its cause
    length: int = 1
    is_poll: bool = False  # the latest


class _Answer(NamedTuple):
    run: Run
    moment: Moment
    at_s: float


class Polls:
    """One for the whole lease, since a page outlives a task, and polls again when it is loaded anew."""

    def __init__(self, *, for_task: bool) -> None:
        self._for_task = for_task
        self._known: dict[tuple[bytes, bytes], None] = {}  # the messages that pages repeat by themselves
        self._answers: dict[object, _Answer] = {}  # by frame and message
        self._unfollowed: dict[object, None] = {}  # likewise: known ones that may still be open
        self._inputs_sent = 0  # the inputs so far, when the last accepted write of the task's own was sent

    @property
    def knows_any(self) -> bool:
        return bool(self._known)

    def left_unfollowed(self, attempt: Attempt) -> None:
        """It was excused, so its answer will not be heard, and the next seems to come unannounced."""
        if attempt.fingerprint.message in self._known:
            self._unfollowed[_place(attempt)] = None
            _trim(self._unfollowed)

    def sent(self, new: Attempt, now_s: float, *, untouched: bool) -> Run | None:
        """None if it can be no poll. One with a cursor is none, since it cannot be told from a batch of saves."""
        if new.write.weighty or new.preflight or new.sent_on or not new.fingerprint.exact:
            return None
        message, last = new.fingerprint.message, self._answers.pop(_place(new), None)
        is_known, is_due = message in self._known, _place(new) in self._unfollowed
        self._unfollowed.pop(_place(new), None)
        is_soon = last and now_s - last.at_s <= REPEATS_WITHIN_S
        if not (last and is_soon and (is_known or last.moment == new.submission.moment)):
            inputs = None if new.submission.after_input else new.submission.moment.inputs
            return Run(new, new, untouched, inputs, is_poll=is_known and (untouched or is_due))

        first, length = last.run.first, last.run.length + 1
        goes_on = length > self._may_be_work(last.run) and set(first.write.steps).isdisjoint(new.write.steps)
        # What input or a sensitive step has begun may be work the next time too.
        if goes_on and not (first.submission.after_input or first.write.steps):
            self._known[message] = None
            _trim(self._known)
        is_poll = goes_on or message in self._known
        return Run(first, new, last.run.untouched, last.moment.inputs, length, is_poll)

    def accepted(self, attempt: Attempt, run: Run | None, held_s: float, now: Moment, now_s: float) -> None:
        if run and (run.is_poll or held_s >= HELD_S):
            self._answers[_place(attempt)] = _Answer(run, now, now_s)
            _trim(self._answers)
        if attempt.write.own and not (run and run.is_poll):
            self._inputs_sent = max(self._inputs_sent, attempt.submission.moment.inputs)

    def may_stay_open(self, run: Run | None, now: Moment, ledger: Ledger) -> bool:
        """Can a mark do without its answer?"""
        if not (run and run.is_poll):
            return False
        # Input that has led to no other write may have caused this one, or its page may send it after the answer.
        return now.inputs in (run.inputs, self._inputs_sent) and all(
            _has_written(step.name, run.latest.write, ledger) for step in ledger.running if step.sensitive
        )

    def _may_be_work(self, run: Run) -> int:
        """Up to this length. A page that a click has led to may ask how the order stands, and then complete it."""
        if not self._for_task:
            return 1 if run.untouched else MAX_WRITES_IN_A_ROW
        is_pages_own = run.untouched and not run.first.submission.moment.inputs
        return MAX_WRITES_IN_A_ROW if is_pages_own else MAX_WRITES_OF_WORK


def _has_written(step: str, poll: Write, ledger: Ledger) -> bool:
    """Has it an accepted write, which would vouch for a poll that it has sent?"""
    return any(
        step in each.steps
        and each.own
        and each.outcome is WriteOutcome.ACCEPTED
        and (poll.is_tag or same_site(poll.url, each.url))
        for each in ledger.writes
    )


def _place(attempt: Attempt) -> object:
    return attempt.submission.frame, attempt.fingerprint.message


def _trim(oldest_first: dict[Any, Any]) -> None:
    if len(oldest_first) > MAX_REMEMBERED:
        del oldest_first[next(iter(oldest_first))]
