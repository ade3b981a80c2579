"""A person's verdict, and the undoing of a wrong `done` or `cancel`."""

from msgspec import Struct
from msgspec.structs import replace

from profilelease.browsers import native_locks
from profilelease.browsers.layout import lock_path
from profilelease.core import hints
from profilelease.core.change import Situation
from profilelease.core.confirmations import Confirmed
from profilelease.core.profiles import copies
from profilelease.core.records import Condition, Diagnosis, Incident, Ruling, Task
from profilelease.core.recovery import verdicts
from profilelease.core.states import State
from profilelease.host.locks import FileLock
from profilelease.protocol.errors import InvalidInput, ProfileLeaseError, StoreUnavailable
from profilelease.protocol.names import check_name, clip
from profilelease.services import trail_retention
from profilelease.services.context import Fleet
from profilelease.services.holder import LOCK_WAIT_S
from profilelease.services.recovery import lapsed_leases
from profilelease.services.views import TaskView, task_view
from profilelease.store import queries


def resolve(
    fleet: Fleet, name: str, ruling: Ruling, incident_id: str | None = None, confirmed: Confirmed = False
) -> State:
    """Record the verdict and return the profile's new state."""
    ruling = replace(ruling, by=clip(ruling.by), note=clip(ruling.note))
    lapsed_leases.recover(fleet, name)
    s = fleet.store.read(name)
    try:
        incident = verdicts.check_verdict(s, ruling, incident_id, confirmed)
        incident_id = incident.id
        if not s.profile.lease:  # one that is verifying has passed the check before launch
            _check_directory(fleet, s, incident)
        change = fleet.store.update(name, lambda now: verdicts.resolve(now, ruling, incident_id, confirmed))
    except StoreUnavailable:
        raise
    except ProfileLeaseError:
        # If another verdict came first, that is the cause, whatever has become of the profile since.
        if incident_id and (latest := queries.incident(fleet.store, incident_id)) and latest.ruling:
            raise ProfileLeaseError(verdicts.already_decided(latest), profile=name) from None
        raise
    trail_retention.remove_closed_screenshots(fleet, name)
    return change.profile.state


def _check_directory(fleet: Fleet, s: Situation, incident: Incident) -> None:
    """No verdict frees a profile while a browser holds it or it is damaged."""
    from profilelease.browsers.inspection import inspect

    profile, name = s.profile, s.profile.name
    directory, copy = fleet.directory(profile), profile.copy

    def refusal(why: str) -> ProfileLeaseError:
        return ProfileLeaseError(f"Profile '{name}' stays in review. {why}", profile=name)

    if fleet.shared and (copy is None or copy.host != fleet.host):
        if copies.verdict_needs_own_host(profile, incident):
            raise refusal(
                f"Its directory was {incident.evidence.directory}. Give the verdict on its own host."
            )
        return
    restore = f"To go back to a snapshot: {hints.command('snapshots', name)}"
    if not directory.is_dir():
        raise refusal(f"{directory} is missing. Put it back, or make it anew to start logged out. {restore}")
    with FileLock(lock_path(directory)) as lock:
        held = lock.acquire(LOCK_WAIT_S)
        diagnosis = inspect(directory, deep=True, own_lock_held=held)
        if not held or diagnosis.condition is Condition.IN_USE:
            raise refusal(diagnosis.explain())
        # Where the kernel could prove nothing, as on NFS, the person's word is the proof.
        if _has(diagnosis, "shared_filesystem") and fleet.store.read(name).profile.token == profile.token:
            native_locks.move_aside(directory, tuple(diagnosis.native_locks))
            diagnosis = inspect(directory, deep=True, own_lock_held=True)  # only now are its files judged
        if diagnosis.condition is Condition.DAMAGED:
            raise refusal(f"{diagnosis.explain()} {restore}")
        if diagnosis.condition is Condition.IN_USE or _has(diagnosis, "unreadable"):
            raise refusal(diagnosis.explain())
        if diagnosis.condition is Condition.STALE and fleet.store.read(name).profile.token == profile.token:
            native_locks.move_aside(directory)


def _has(diagnosis: Diagnosis, code: str) -> bool:
    return any(finding.code == code for finding in diagnosis.findings)


class UnknownTask(InvalidInput):
    pass


class Reopening(Struct, frozen=True, kw_only=True):
    profile: str
    task: TaskView  # as it was before
    warning: str  # what will run again


def preview_reopening(fleet: Fleet, task_id: str) -> tuple[Reopening, ProfileLeaseError | None]:
    """What reopening the task would do, and why it cannot be done now, if it cannot."""
    task = _find_task(fleet, task_id)
    return _described(task), verdicts.why_not_reopen(fleet.store.read(task.profile, or_blank=True), task)


def reopen(fleet: Fleet, task_id: str, by: str, note: str, seen_attempts: int | None = None) -> Reopening:
    """`seen_attempts` is from the preview that the person acts on."""
    found, refusal = preview_reopening(fleet, task_id)
    if refusal:
        raise refusal
    # A task changes only in a commit of its profile, so that one's compare-and-swap covers both.
    before = fleet.store.update(
        found.profile,
        lambda s: verdicts.reopen(s, _find_task(fleet, task_id), clip(by), clip(note), seen_attempts),
    ).before.task
    assert before
    return _described(before)


def _find_task(fleet: Fleet, task_id: str) -> Task:
    task = fleet.store.task(task_id := check_name("task id", task_id))
    if not (task and task.named):
        raise UnknownTask(f"There is no task '{task_id}'. Check its id: `profilelease log NAME` has them.")
    return task


def _described(task: Task) -> Reopening:
    return Reopening(profile=task.profile, task=task_view(task), warning=verdicts.what_runs_again(task))
