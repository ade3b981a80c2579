"""From one task of a lease to the next. One commit ends the first and claims the second, so no crash divides them."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from profilelease.core import admission, hints, leases, logins, progress
from profilelease.core.admission import LeaseRequest
from profilelease.core.change import Change, Situation
from profilelease.core.errors import Busy, InvalidInput, NeedsReview, ProfileLeaseError
from profilelease.core.leases import fenced
from profilelease.core.records import Options, Status, Task
from profilelease.core.states import State
from profilelease.core.terms import Terms


class Wanted(NamedTuple):
    id: str
    known: Task | None = None  # if it has been seen before
    elsewhere: Situation | None = None  # its profile, if that is another
    tag: str | None = None  # the pool from which the lease was taken


@fenced
def switch(change: Change, wanted: Wanted | None, is_set_up_for: Callable[[Options], bool]) -> None:
    """Afterwards the lease has the wanted task, or none, or still the old one if its end needs a review.

    `is_set_up_for` tells whether the guard still goes by those settings, as a new guard would.
    """
    if not change.profile.between_tasks:
        progress.open_task(change)
        progress.record_done(change)
        if progress.leftover_doubt(change.task):
            return
        _let_go(change)
    if wanted:
        if change.ended_task and change.ended_task.id == wanted.id:
            wanted = wanted._replace(known=change.ended_task)
        try:
            _check(change, wanted)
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
    logins.forget_attempts(change)
    change.keep_gap()
    change.ended_task, change.task = change.task, None
    change.set(task=None, resume_by=None)
    if change.profile.lease and change.profile.lease.screenshot_stored_at:  # no evidence for the next task
        change.screenshot = (change.profile.token, b"")
    change.set_lease(came_from=State.AVAILABLE, screenshot_stored_at=None)


def _check(change: Change, wanted: Wanted) -> None:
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


def _claim(change: Change, wanted: Wanted) -> None:
    lease = change.profile.lease
    assert lease
    task = wanted.known or Task(id=wanted.id, profile=change.profile.name, local=not lease.terms.outsider)
    if lease.reached_network:  # its pages are open already, and only a lease's first request is recorded
        task = replace(task, ledger=replace(task.ledger, reached_network=True))
    leases.begin_attempt(change, task, lease.terms, is_new=wanted.known is None)
