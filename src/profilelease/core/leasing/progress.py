"""A task's marks: steps, checkpoints, writes, flags, its end, and the next task. Each is a fenced commit."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from profilelease.core import decision, hints
from profilelease.core.change import Change, Situation
from profilelease.core.leasing import admission, leases
from profilelease.core.leasing.admission import LeaseRequest
from profilelease.core.leasing.leases import fenced
from profilelease.core.logins import login_status
from profilelease.core.records import Options, Status, StoredCheckpoint, Task
from profilelease.core.states import Cause, State
from profilelease.core.terms import Terms
from profilelease.core.writes import ledger, outcomes
from profilelease.core.writes.ledger import Excuse, Ledger, Likeness, Step, Write, WriteOutcome
from profilelease.core.writes.refusals import REPEATS, Refusal
from profilelease.protocol.errors import Busy, InvalidInput, NeedsReview, ProfileLeaseError, StepAlreadyDone

MAX_CHECKPOINT_BYTES = 1_000_000
MAX_STEPS = 10_000
LEFT_A_DOUBT = "It ended normally, but left a doubt."


def open_task(change: Change) -> Task:
    task = change.own_task
    if decision.is_verifying(change):
        raise NeedsReview(
            "This task has a doubt to settle first. Look at the site, then call "
            "lease.resolve(went_through=...), or leave the lease and let a person decide."
        )
    if change.profile.between_tasks:
        raise InvalidInput("This lease has no task, so there is nothing to mark. Give it one with next_task.")
    if task is None or task.status is not Status.OPEN:
        raise InvalidInput(
            "This lease has no open task, so there is nothing to mark. Use acquire() or `profilelease run`.",
            profile=change.profile.name,
        )
    return task


@fenced
def begin_step(change: Change, step: Step) -> None:
    task = open_task(change)
    book, name = task.ledger, task.profile
    if step.sensitive and step.repeatable:
        raise InvalidInput(f"Step '{step.name}' cannot be both sensitive and repeatable. Choose one.")
    if len(book.finished) + len(book.running) + len(book.unfinished) >= MAX_STEPS:
        raise InvalidInput(f"A task may have {MAX_STEPS} differently named steps. Split it into several.")
    # Dropping `sensitive=True` from the code must not let a step that once had it run again.
    if step.name in book.unfinished:
        change.note("step_refused", name=step.name)
        change.refusal = NeedsReview(
            f"The sensitive step '{step.name}' began earlier and did not finish, so it may have taken effect. "
            f"Leave the lease and let a person decide. {hints.see(name)}"
        )
    elif step.name in book.finished and (step.sensitive or book.finished[step.name]):
        change.note("step_refused", name=step.name)
        change.refusal = StepAlreadyDone(
            f"The sensitive step '{step.name}' is already finished. Skip it with "
            f"`if not lease.finished({step.name!r})`."
        )
    elif any(other.name == step.name and other.sensitive != step.sensitive for other in book.running):
        raise InvalidInput(f"A step named '{step.name}' is already running. Give this one another name.")
    else:
        change.set_task(ledger=ledger.begin(book, step))
        change.note("step_began", name=step.name, sensitive=step.sensitive, repeatable=step.repeatable)


@fenced
def end_step(change: Change, name: str, ok: bool, confirmed: bool = False) -> None:
    task = open_task(change)
    step = next((step for step in reversed(task.ledger.running) if step.name == name), None)
    if step is None:
        raise InvalidInput(f"Step '{name}' is not running. Begin it first.")
    excused = give_word(change, ledger.end(task.ledger, step, ok, resumable=task.named, confirmed=confirmed))
    if ok and step.sensitive:
        change.set_task(attempts_since_checkpoint=0)
    seen: dict[str, Any] = {"confirmed": True} if confirmed else {}
    change.note(
        "step_finished" if ok else "step_failed", name=name, sensitive=step.sensitive, **excused, **seen
    )


def give_word(change: Change, book: Ledger) -> dict[str, Any]:
    """Set the task's ledger. Returns, for the trail, the writes that this excuses."""
    assert change.task
    left = {write.id for write in book.writes}
    excused = [write for write in change.task.ledger.writes if write.id not in left]
    change.remember([write for write in excused if write.outcome is None])
    change.set_task(ledger=book)
    return {"excuse": Excuse.WORKERS_WORD, "writes": [write.id for write in excused]} if excused else {}


@fenced
def unseen_by_page(change: Change, write: Write) -> None:
    """It was refused, or its page has lost the answer."""
    change.remember([write])


@fenced
def checkpoint(change: Change, mark: StoredCheckpoint) -> None:
    task = open_task(change)
    if (size := len(mark.data.encode())) > MAX_CHECKPOINT_BYTES:
        raise InvalidInput(
            f"The checkpoint's data is {size:,} bytes; the limit is 1 MB. Store it elsewhere and keep its key."
        )
    if inside := [step.name for step in task.ledger.running if step.sensitive]:
        raise InvalidInput(
            f"No checkpoint is safe inside the sensitive step '{inside[0]}'. Set it after the step."
        )
    same = task.checkpoint is not None and replace(task.checkpoint, digest="") == mark
    excused = give_word(change, ledger.checkpoint(task.ledger))
    change.set_task(checkpoint=mark, attempts_since_checkpoint=task.attempts_since_checkpoint if same else 0)
    change.note("checkpoint", name=mark.name, **excused)


@fenced
def flag(change: Change, reason: str) -> None:
    change.set_task(ledger=ledger.flag(open_task(change).ledger, reason))
    change.note("flagged", reason=reason)


@fenced
def first_request(change: Change, url: str | None) -> None:
    if task := change.own_task:
        change.set_task(ledger=replace(task.ledger, reached_network=True))
    change.set_lease(last_url=url, reached_network=True)
    change.note("reached_network", url=url)


@fenced
def request(change: Change, write: Write, likeness: Likeness | None = None) -> None:
    """A `likeness` is that of a person's write, which the worker must not repeat."""
    if task := change.own_task:
        book = ledger.record(task.ledger, replace(write, at=change.now))
        if likeness:
            book = ledger.remember(book, replace(likeness, id=write.id), weighty=write.weighty)
        change.set_task(ledger=book)
    change.note("write", **msgspec.to_builtins(replace(write, replayable=None)))


@fenced
def answer(change: Change, write_id: str, status: int | None, outcome: WriteOutcome | None = None) -> None:
    """The status tells the `outcome`, unless its redirects have led to the login page."""
    _end_write(change, write_id, status, outcome or outcomes.of_answer(status))


@fenced
def never_sent(change: Change, write_id: str, preflight_status: int | None = None) -> None:
    _end_write(change, write_id, preflight_status, WriteOutcome.NEVER_SENT)


def _end_write(change: Change, write_id: str, status: int | None, outcome: WriteOutcome) -> None:
    excuse = Excuse.NEVER_SENT if outcome is WriteOutcome.NEVER_SENT else None
    if (task := change.own_task) and (write := ledger.find(task.ledger, write_id)):
        book = ledger.answer(task.ledger, write_id, status, outcome)
        if write.by and outcome in (WriteOutcome.REJECTED, WriteOutcome.NEVER_SENT):
            book = ledger.forget(book, [write_id])
        change.set_task(ledger=book)
        if not ledger.find(book, write_id):
            excuse = excuse or Excuse.WORKERS_WORD  # it lacked only this answer
        if outcome is not WriteOutcome.ACCEPTED and status not in outcomes.SENDS_BODY_ON:
            change.remember([replace(write, status=status, outcome=outcome)])
    excused: dict[str, Any] = {"excuse": excuse, "writes": [write_id]} if excuse else {}
    change.note("answer", id=write_id, status=status, outcome=outcome, **excused)


@fenced
def doubt_again(change: Change, write: Write) -> None:
    if task := change.own_task:
        change.set_task(ledger=ledger.doubt_again(task.ledger, replace(write, at=change.now)))


@fenced
def made_up_for(change: Change, write_ids: list[str]) -> None:
    """Their site has accepted a later write with the same `Idempotency-Key`."""
    if task := change.own_task:
        change.set_task(ledger=functools.reduce(ledger.drop, write_ids, task.ledger))
    change.note("made_up_for", excuse=Excuse.MADE_UP_FOR, writes=write_ids)


@fenced
def cut(change: Change, write: Write) -> None:
    if task := change.own_task:
        change.set_task(ledger=ledger.cut(task.ledger, replace(write, at=change.now)))
    change.remember([write])
    change.note("answer", id=write.id, status=None, outcome=WriteOutcome.UNKNOWN, cut=True)


class Count(NamedTuple):
    """Writes that were alike, and either excused as they left or refused."""

    write: Write
    refusal: Refusal | None
    times: int


@fenced
def count(change: Change, counts: Sequence[Count]) -> None:
    for write, refusal, times in counts:
        detail: dict[str, Any] = {**msgspec.to_builtins(write), "times": times}
        if refusal:
            kind = "repeat_refused" if refusal in REPEATS else "write_refused"
            detail["excuse"] = Excuse.NEVER_SENT
            change.note(kind, refusal=refusal, **detail)
        else:
            change.note("excused", **detail)
    # Resuming would not repeat it, but it may have been real work that is lost if nobody resumes.
    idle = any(each.write.excuse is Excuse.IDLE and not each.refusal for each in counts)
    if (task := change.own_task) and idle and not task.ledger.ever_wrote:
        change.set_task(ledger=replace(task.ledger, ever_wrote=True))


@fenced
def finish(change: Change) -> None:
    record_done(change)


def record_done(change: Change) -> None:
    """The worker says that the task is done. That counts as a last checkpoint, and holds if no doubt is left."""
    if (task := change.own_task) and not decision.is_verifying(change):
        excused = give_word(change, ledger.checkpoint(task.ledger))
        assert change.task
        if ledger.is_whole(change.task.ledger):
            change.set_task(status=Status.DONE)
            change.note("done", **excused)
        else:
            change.note("ended_incomplete", **excused)


@fenced
def end_incomplete(change: Change) -> None:
    """The worker ended normally, less a write that nobody approved.

    A task without an id cannot be delivered again, so its word still accounts for what it did send.
    """
    if (task := change.own_task) and not task.named:
        change.note("ended_incomplete", **give_word(change, ledger.checkpoint(task.ledger)))


def leftover_doubt(task: Task | None) -> Cause | None:
    """Why even a normal end has to pass through quarantine, if it does."""
    if task is None:
        return None
    if task.ledger.flags:
        return Cause.FLAGGED
    return None if ledger.is_whole(task.ledger) else Cause.TASK_FAILED


class WantedTask(NamedTuple):
    id: str
    known: Task | None = None  # if it has been seen before
    elsewhere: Situation | None = None  # its profile, if that is another
    tag: str | None = None  # the pool from which the lease was taken


@fenced
def switch(change: Change, wanted: WantedTask | None, is_set_up_for: Callable[[Options], bool]) -> None:
    """One commit ends the lease's task and claims the next, so no crash divides them.

    Afterwards the lease has the wanted task, or none, or still the old one if its end needs a review.

    `is_set_up_for` tells whether the guard still goes by those settings, as a new guard would.
    """
    if not change.profile.between_tasks:
        open_task(change)
        record_done(change)
        if leftover_doubt(change.task):
            return
        _let_go(change)
    if wanted:
        if change.ended_task and change.ended_task.id == wanted.id:
            wanted = wanted._replace(known=change.ended_task)
        try:
            _check_next(change, wanted)
            _check_settings(change, is_set_up_for)
        except ProfileLeaseError as error:
            error.profile, error.task = error.profile or change.profile.name, wanted.id
            change.next_task_refusal = error
        else:
            _claim(change, wanted)
    if change.ended_task or change.task:
        change.set_lease(task_since=change.now)
        change.note("next_task")


def _let_go(change: Change) -> None:
    """All that a release would do for the task."""
    login_status.forget_attempts(change)
    change.keep_gap()
    change.ended_task, change.task = change.task, None
    change.set(task=None, resume_by=None)
    leases.forget_screenshot(change)
    change.set_lease(came_from=State.AVAILABLE)


def _check_next(change: Change, wanted: WantedTask) -> None:
    """Raise what `acquire` would, were the profile free."""
    lease = change.profile.lease
    assert lease
    if wanted.known and wanted.elsewhere:
        raise _belongs_elsewhere(wanted.known, wanted.elsewhere, wanted.tag, lease.terms)
    free = replace(change.profile, state=State.AVAILABLE, lease=None)
    request = LeaseRequest(id=lease.id, owner=lease.owner, task=wanted.id, terms=lease.terms)
    admission.check_request(Situation(free, None, None, change.now), request, wanted.known)


def _belongs_elsewhere(task: Task, s: Situation, tag: str | None, terms: Terms) -> ProfileLeaseError:
    """Nothing is told of a profile outside the lease's pool: a remote worker may have no right to it."""
    profile, name = s.profile, s.profile.name
    if tag not in profile.options.tags:
        return InvalidInput(
            f"Task '{task.id}' belongs to another profile. Ask for that profile, or give this work a new task id."
        )
    admission.check_task_is_own(task, terms)
    active = profile.task == task.id
    if task.status is not Status.OPEN and not active:
        return admission.already_done(task)
    if active and (profile.state is State.MANUAL_REVIEW or (profile.lease and profile.lease.review)):
        return NeedsReview(f"Task '{task.id}' waits for a person. {hints.see(name)}", profile=name)
    return Busy(
        f"Task '{task.id}' belongs to '{name}'. Leave this lease, and acquire the pool for that task.",
        profile=name,
    )


def _check_settings(change: Change, is_set_up_for: Callable[[Options], bool]) -> None:
    if not is_set_up_for(change.profile.options):
        raise Busy(
            f"The settings or rules of '{change.profile.name}' have changed since this lease began. Leave it, "
            "and acquire the profile again."
        )


def _claim(change: Change, wanted: WantedTask) -> None:
    lease = change.profile.lease
    assert lease
    task = wanted.known or Task(id=wanted.id, profile=change.profile.name, local=not lease.terms.outsider)
    if lease.reached_network:  # its pages are open already, and only a lease's first request is recorded
        task = replace(task, ledger=replace(task.ledger, reached_network=True))
    leases.begin_attempt(change, task, lease.terms, is_new=wanted.known is None)
