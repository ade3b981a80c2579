"""Asking a person, and the one answer that they can give. `approving.py` adds what only a held write needs.

What waits is part of the lease's record. So two answers are two commits on one profile, of which only
the first finds it waiting, and it ends with its lease.
"""

from typing import Any

from msgspec.structs import replace

from profilelease.core.change import Change, Situation
from profilelease.core.leasing import leases
from profilelease.core.leasing.leases import fenced
from profilelease.core.questions import Asked, Question, QuestionStatus
from profilelease.protocol.errors import InvalidInput, ProfileLeaseError
from profilelease.protocol.names import MAX_TEXT_CHARS, printable


def begin(change: Change, asked: Asked, within_s: float, sealed: bytes = b"", **detail: Any) -> None:
    """`sealed` is what only the person may see, and `detail` is for the trail."""
    lease, task = change.profile.lease, change.own_task
    assert lease
    asked = replace(
        asked,
        profile=change.profile.name,
        task=task.id if task and task.named else None,
        token=lease.token,
        asked_at=change.now,
        expires_at=change.now + within_s,
    )
    change.set(lease=lease.with_waiting([*lease.waiting, asked]))
    change.asked = (asked, sealed)
    change.note(f"{asked.kind}_asked", id=asked.id, **asked.subject, **detail)


def check_waiting(s: Situation, known: Asked) -> None:
    """`known` is as it was read after `s`."""
    lease, known = s.profile.lease, known.as_of(s.now)
    if known.waits and lease and _waiting(s, known.id) and leases.holds(s, lease.token):
        return
    what = "it" if isinstance(known, Question) else "the write"
    raise ProfileLeaseError(
        f"{known.kind.capitalize()} {known.id} takes no answer any more: {what} "
        f"{'has lost its lease' if known.waits else known.outcome}. Nothing has changed. "
        f"Next: profilelease {known.kind}s",
        profile=known.profile,
        task=known.task,
    )


def _waiting(s: Situation, asked_id: str) -> Asked | None:
    lease = s.profile.lease
    return next((each for each in lease.waiting if each.id == asked_id), None) if lease else None


@fenced
def expire(change: Change, asked_id: str) -> None:
    """An answer that came first stands."""
    if waiting := _waiting(change.before, asked_id):
        change.close(waiting, "expired")


@fenced
def withdraw(change: Change, asked_id: str, why: str) -> None:
    if waiting := _waiting(change.before, asked_id):
        change.close(waiting, "withdrawn", why)


# The task's own questions


@fenced
def ask(change: Change, question: Question, within_s: float) -> None:
    assert change.profile.lease
    owner = change.profile.lease.owner
    begin(change, replace(question, host=owner.host, owner=owner.label), within_s)
    # Even if nobody takes the tab: they may do what it asks on a device of their own.
    if (task := change.own_task) and not question.reply:
        change.set_task(ledger=replace(task.ledger, hand_offs=task.ledger.hand_offs + 1))


def check_reply(question: Question, text: str | None, *, declined: bool) -> None:
    """A reply is refused and never adjusted, since half a code is of no use. No error repeats it."""
    if declined and text is not None:
        raise InvalidInput("Either give a reply or decline, and not both.")
    if not question.reply and text is not None:
        raise InvalidInput("This question offers the task's tab, and takes no text. Leave that out.")
    if question.reply and not declined and not (text and text.strip()):
        raise InvalidInput("This question wants a reply. Give its text, or decline.")
    if text and (len(text) > MAX_TEXT_CHARS or printable(text) != text):
        raise InvalidInput(
            f"A reply is one line of up to {MAX_TEXT_CHARS:,} characters, with no control codes. Type it again."
        )


def answer(
    s: Situation, known: Question, by: str, note: str, *, declined: bool, sealed_reply: bytes | None
) -> Change:
    check_waiting(s, known)
    change = Change(s)
    change.close(known, QuestionStatus.DECLINED if declined else QuestionStatus.ANSWERED, note, by)
    change.set_lease(sealed_reply=sealed_reply)
    return change


@fenced
def forget_reply(change: Change) -> None:
    change.set_lease(sealed_reply=None)


@fenced
def take_tab(change: Change, question_id: str, by: str) -> None:
    if not isinstance(question := _waiting(change.before, question_id), Question):
        raise tab_is_gone()
    change.set_lease(question=replace(question, taken=True))
    change.note("tab_taken", id=question_id, by=by)


def tab_is_gone() -> ProfileLeaseError:
    return ProfileLeaseError("The question is over, so the task has its tab back.")
