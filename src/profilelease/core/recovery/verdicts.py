"""The verdict that ends a review: a person's, or the task's own. And the undoing of a wrong one."""

from msgspec.structs import replace

from profilelease.core import confirmations, decision, hints
from profilelease.core.change import Change, Situation
from profilelease.core.confirmations import Confirmed
from profilelease.core.kinds import LeaseKind
from profilelease.core.leasing import admission, leases
from profilelease.core.leasing.leases import fenced
from profilelease.core.logins import login_status
from profilelease.core.records import Incident, Ruling, Status, Task
from profilelease.core.states import State, Verdict
from profilelease.core.writes import ledger
from profilelease.core.writes.ledger import Ledger
from profilelease.protocol.errors import Busy, InvalidInput, NeedsReview, ProfileLeaseError

_STARTED_OVER: dict[str, object] = {"status": Status.OPEN, "checkpoint": None, "ledger": Ledger()}
_STEPS_NAMED = 5
_PAID_TWICE = "A payment that did go through will be made a second time."


def check_verdict(s: Situation, ruling: Ruling, incident_id: str | None, confirmed: Confirmed) -> Incident:
    profile, name = s.profile, s.profile.name
    if ruling.step_done and ruling.verdict is not Verdict.RESUME:
        raise InvalidInput("--step-done goes with the verdict `resume` only. Leave it out.", profile=name)
    in_use = bool(profile.lease and profile.lease.review) and profile.state is not State.QUARANTINED
    if profile.lease and profile.lease.review and not profile.lease.policy.allows_verdict:
        raise ProfileLeaseError(
            f"Profile '{name}' is open for {profile.lease.owner.label}. It can take a verdict once that has ended.",
            profile=name,
        )
    if not (profile.state is State.MANUAL_REVIEW or in_use) or s.incident is None:
        why = already_decided(s.incident) if s.incident and s.incident.ruling else hints.see(name)
        raise ProfileLeaseError(f"Profile '{name}' is {profile.state}, not in review. {why}", profile=name)
    if incident_id not in (None, s.incident.id):
        raise ProfileLeaseError(
            f"Profile '{name}' now waits on incident {s.incident.id}, not the one that you named. Read it "
            f"first. {hints.see(name)}",
            profile=name,
        )
    check_confirmed(s.task, ruling.verdict, confirmed)
    return s.incident


def already_decided(incident: Incident) -> str:
    """What the loser of a race is told."""
    assert incident.ruling
    return f"{incident.ruling.by} has already given incident {incident.id} the verdict “{incident.ruling.verdict}”."


def check_confirmed(task: Task | None, verdict: Verdict, confirmed: Confirmed) -> None:
    if warning := finished_work_repeated(task, verdict):
        confirmations.require([warning], confirmed)


def finished_work_repeated(task: Task | None, verdict: Verdict) -> str | None:
    """The warning, if the verdict makes the task do again what is known to have gone through."""
    if not (task and task.named and verdict in (Verdict.RETRY, Verdict.RESUME)):
        return None
    if verdict is Verdict.RETRY and (task.ledger.finished_sensitive or task.ledger.accepted):
        return what_runs_again(task)
    if task.status is Status.DONE:
        return f"The task is recorded as done, and this verdict lets it run again. {_PAID_TWICE}"
    return None


def resolve(s: Situation, ruling: Ruling, incident_id: str | None, confirmed: Confirmed = False) -> Change:
    """A person's verdict. A task that is verifying just then loses its say, and keeps only a look."""
    check_verdict(s, ruling, incident_id, confirmed)
    change = Change(s)
    target = _rule_on_task(change, ruling)
    if s.profile.lease:
        if decision.is_verifying(s):
            change.set_kind(LeaseKind.WINDOW)
        change.set_lease(review=None, came_from=target)
        _record(change, ruling, s.profile.state)
    else:
        _record(change, ruling, target)
        change.end_lease()
    return change


@fenced
def resolve_own(change: Change, went_through: bool, note: str) -> None:
    """The verdict `resume`, by the task that has looked at the site. Its lease goes on."""
    task = change.task
    if not (task and decision.is_verifying(change)):
        raise unresolved(change.before)
    ruling = Ruling(verdict=Verdict.RESUME, by=f"task {task.id}", note=note, step_done=went_through)
    target = _rule_on_task(change, ruling)
    assert change.task
    # It has answered for the step. What it sent while it looked is its own work, like any other.
    since = tuple(write for write in task.ledger.writes if not write.steps)
    change.set_task(ledger=replace(change.task.ledger, writes=since, reached_network=True))
    leases.revive(change)
    change.set_lease(review=None, came_from=target)
    _record(change, ruling, State.HELD)


def unresolved(s: Situation) -> ProfileLeaseError:
    """What to tell a task that came to verify, and whose own verdict was not recorded."""
    name, task, ruling = s.profile.name, s.task, s.incident and s.incident.ruling
    assert task
    if not ruling and s.profile.login.logged_out:
        return login_status.needs_login(s.profile, task.id)
    if not ruling:
        return NeedsReview(
            f"Task '{task.id}' left without resolving its doubt, so the review stays open. {hints.see(name)}",
            profile=name,
            task=task.id,
        )
    if task.status is not Status.OPEN:
        return admission.already_done(task)
    return Busy(
        f"{ruling.by} gave the verdict '{ruling.verdict}' first. Leave this lease, and deliver the task again.",
        profile=name,
        task=task.id,
        for_token=f"A person gave the verdict '{ruling.verdict}' first. Leave this lease, and deliver the task again.",
    )


def reopen(s: Situation, task: Task, by: str, note: str, seen_attempts: int | None) -> Change:
    """Undo a `done` or a `cancel`. Whatever the profile is doing for another task goes on."""
    if refusal := why_not_reopen(s, task):
        raise refusal
    if seen_attempts not in (None, task.attempts):
        raise ProfileLeaseError(
            f"Task '{task.id}' has run again since you looked, and is {task.status}. Look at the site again.",
            profile=task.profile,
            task=task.id,
        )
    change = Change(replace(s, task=task))
    change.set_task(attempts_since_checkpoint=0, verifications=0, **_STARTED_OVER)
    change.note("reopened", id=task.id, was=task.status, by=by, note=note)
    return change


def why_not_reopen(s: Situation, task: Task) -> ProfileLeaseError | None:
    profile, name = s.profile, s.profile.name
    in_review = profile.state is State.MANUAL_REVIEW or bool(profile.lease and profile.lease.review)
    if profile.task == task.id and in_review:
        why = f"waits for a verdict, and the verdict `retry` starts it over. {hints.see(name)}"
    elif task.status is Status.OPEN:
        why = "is neither done nor cancelled, so there is nothing to reopen. Deliver it again."
    elif profile.task == task.id:
        why = f"is {task.status}, but its lease has not ended yet. Try again after that. {hints.see(name)}"
    elif profile.removed:
        why = f"can run only on '{name}', which was removed. Add that first: {hints.command('add', name)}"
    else:
        return None
    return ProfileLeaseError(f"Task '{task.id}' {why}", profile=name, task=task.id)


def what_runs_again(task: Task) -> str:
    """What a person has to know of a task that is to start over."""
    steps = [f"'{name}'" for name in task.ledger.finished_sensitive]
    if len(steps) > _STEPS_NAMED:
        steps[_STEPS_NAMED:] = [f"{len(steps) - _STEPS_NAMED:,} more"]
    including = f", even the sensitive steps that it has finished ({', '.join(steps)})" if steps else ""
    sent = (
        f" The site has already accepted {', '.join(task.ledger.accepted)}." if task.ledger.accepted else ""
    )
    return f"At its next delivery the task does all its work again{including}.{sent} {_PAID_TWICE}"


def _rule_on_task(change: Change, ruling: Ruling) -> State:
    """Returns the state that the verdict leads to."""
    task = change.task
    if task:
        fields: dict[Verdict, dict[str, object]] = {
            Verdict.DONE: {"status": Status.DONE},
            Verdict.CANCEL: {"status": Status.CANCELLED},
            Verdict.RETRY: _STARTED_OVER,
            Verdict.RESUME: {"status": Status.OPEN, "ledger": ledger.forgive(task.ledger, ruling.step_done)},
        }
        change.set_task(
            attempts_since_checkpoint=0, proxy_id=change.profile.options.proxy_id, **fields[ruling.verdict]
        )
    awaited = ruling.verdict is Verdict.RESUME and task is not None and task.named
    return State.RESUME_PENDING if awaited else State.AVAILABLE


def _record(change: Change, ruling: Ruling, target: State) -> None:
    assert change.incident
    change.incident = replace(change.incident, ruling=replace(ruling, at=change.now))
    change.move(
        "verdict",
        target,
        incident=change.incident.id,
        verdict=ruling.verdict,
        by=ruling.by,
        note=ruling.note,
        step_done=ruling.step_done,
    )
