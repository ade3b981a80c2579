"""A task's marks: steps, checkpoints, writes, flags and its end. Each is a fenced write."""

from msgspec.structs import replace

from profilelease.core import hints, ledger
from profilelease.core.change import Change
from profilelease.core.errors import InvalidInput, NeedsReview, StepAlreadyDone
from profilelease.core.leases import fenced
from profilelease.core.ledger import Risk, Step, Write
from profilelease.core.records import Mark, Status, Task
from profilelease.core.states import Cause

MAX_CHECKPOINT_BYTES = 1_000_000
MAX_STEPS = 10_000


def _task(change: Change) -> Task:
    task = change.own_task
    if task is None or task.status is not Status.OPEN:
        raise InvalidInput(
            "This lease has no open task, so there is nothing to mark. Use acquire() or `profilelease run`.",
            profile=change.profile.name,
        )
    return task


@fenced
def begin_step(change: Change, step: Step) -> None:
    task = _task(change)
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
def end_step(change: Change, name: str, ok: bool) -> None:
    book = _task(change).ledger
    step = next((step for step in reversed(book.running) if step.name == name), None)
    if step is None:
        raise InvalidInput(f"Step '{name}' is not running. Begin it first.")
    change.set_task(ledger=ledger.end(book, step, ok))
    change.note("step_finished" if ok else "step_failed", name=name, sensitive=step.sensitive)


@fenced
def checkpoint(change: Change, mark: Mark) -> None:
    task = _task(change)
    if (size := len(mark.data.encode())) > MAX_CHECKPOINT_BYTES:
        raise InvalidInput(
            f"The checkpoint's data is {size:,} bytes; the limit is 1 MB. Store it elsewhere and keep its key."
        )
    if inside := [step.name for step in task.ledger.running if step.sensitive]:
        raise InvalidInput(
            f"No checkpoint is safe inside the sensitive step '{inside[0]}'. Set it after the step."
        )
    change.set_task(
        checkpoint=mark,
        ledger=ledger.checkpoint(task.ledger),
        attempts_since_checkpoint=task.attempts_since_checkpoint if mark == task.checkpoint else 0,
    )
    change.note("checkpoint", name=mark.name)


@fenced
def flag(change: Change, reason: str) -> None:
    change.set_task(ledger=ledger.flag(_task(change).ledger, reason))
    change.note("flagged", reason=reason)


@fenced
def first_request(change: Change, url: str | None) -> None:
    if task := change.own_task:
        change.set_task(ledger=replace(task.ledger, reached_network=True))
    change.set_lease(last_url=url, reached_network=True)
    change.note("reached_network", url=url)


@fenced
def request(change: Change, write: Write) -> None:
    if task := change.own_task:
        change.set_task(ledger=ledger.record(task.ledger, replace(write, at=change.now)))
    change.note("write", id=write.id, method=write.method, url=write.url, risk=write.risk, why=write.why)


@fenced
def answer(change: Change, write_id: str, status: int | None) -> None:
    if task := change.own_task:
        change.set_task(ledger=ledger.answer(task.ledger, write_id, status))
    change.note("answer", id=write_id, status=status)


@fenced
def finish(change: Change) -> None:
    """The worker says that the task is done. That counts as a last checkpoint."""
    if task := change.own_task:
        change.set_task(status=Status.DONE, ledger=ledger.checkpoint(task.ledger))
        change.note("done")


def leftover_doubt(task: Task | None) -> Cause | None:
    """Why even a normal end has to pass through quarantine, if it does."""
    if task is None:
        return None
    book = task.ledger
    if book.flags:
        return Cause.FLAGGED
    if book.unfinished or any(w.risk is Risk.SENSITIVE and w.unanswered for w in book.writes):
        return Cause.TASK_FAILED
    return None
