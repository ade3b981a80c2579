"""A person undoes a wrong `done` or `cancel`."""

from msgspec import Struct

from profilelease.core import verdicts
from profilelease.core.errors import InvalidInput, ProfileLeaseError
from profilelease.core.names import check_name, clip
from profilelease.core.records import Task
from profilelease.fleet.context import Fleet
from profilelease.fleet.reporting.views import TaskView, task_view


class UnknownTask(InvalidInput):
    pass


class Reopening(Struct, frozen=True, kw_only=True):
    profile: str
    task: TaskView  # as it was before
    warning: str  # what will run again


def preview(fleet: Fleet, task_id: str) -> tuple[Reopening, ProfileLeaseError | None]:
    """What reopening the task would do, and why it cannot be done now, if it cannot."""
    task = _find(fleet, task_id)
    return _described(task), verdicts.why_not_reopen(fleet.store.read(task.profile, or_blank=True), task)


def reopen(fleet: Fleet, task_id: str, by: str, note: str, seen_attempts: int | None = None) -> Reopening:
    """`seen_attempts` is from the preview that the person acts on."""
    found, refusal = preview(fleet, task_id)
    if refusal:
        raise refusal
    # A task changes only in a commit of its profile, so that one's compare-and-swap covers both.
    before = fleet.store.update(
        found.profile,
        lambda s: verdicts.reopen(s, _find(fleet, task_id), clip(by), clip(note), seen_attempts),
    ).before.task
    assert before
    return _described(before)


def _find(fleet: Fleet, task_id: str) -> Task:
    task = fleet.store.task(task_id := check_name("task id", task_id))
    if not (task and task.named):
        raise UnknownTask(f"There is no task '{task_id}'. Check its id: `profilelease log NAME` has them.")
    return task


def _described(task: Task) -> Reopening:
    return Reopening(profile=task.profile, task=task_view(task), warning=verdicts.what_runs_again(task))
