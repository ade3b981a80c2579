"""From a lapsed lease to its one decision."""

from msgspec import Struct
from msgspec.structs import replace

from profilelease.core import decision, hints
from profilelease.core.change import Change, Situation
from profilelease.core.kinds import LeaseKind
from profilelease.core.leasing import leases
from profilelease.core.leasing.leases import fenced
from profilelease.core.logins import login_status
from profilelease.core.processes import Liveness
from profilelease.core.records import Evidence, Incident, Lease, Recoverer, Status, Task
from profilelease.core.states import STATE_AFTER, Cause, Outcome, State
from profilelease.protocol.errors import LeaseLost, NeedsLogin, NeedsReview, ProfileLeaseError

MIN_RECOVERER_TTL_S = 2.0
WAIT_FOR_OWN_HOST_S = 900.0  # then a directory that no recoverer can see goes to review
_NOBODY_RESUMED = "nobody resumed the task"  # stored incidents are known by these words


class Signs(Struct, frozen=True, kw_only=True):
    """What a recoverer can see of a lease's processes."""

    worker: Liveness = Liveness.UNKNOWN
    guard: Liveness = Liveness.UNKNOWN
    rebooted: bool = False  # the lease's host has another boot id now
    alone: bool = False  # the store serves this host only, so no clone of it can hold the lease


class Ending(Struct, frozen=True):
    cause: Cause
    detail: str = ""
    browser_was_running: bool | None = None


def cause_of(s: Situation, signs: Signs) -> Cause | None:
    """Why an outsider may quarantine the lease now, or None while it must be left alone."""
    assert s.profile.lease
    overdue = s.now >= s.profile.lease.forfeits_at
    if signs.rebooted and (signs.alone or overdue):
        return Cause.HOST_RESTARTED
    if signs.worker is Liveness.DEAD and (overdue or signs.guard in (Liveness.DEAD, Liveness.STOPPED)):
        return Cause.WORKER_CRASHED
    if signs.guard is Liveness.DEAD:
        return Cause.GUARD_CRASHED
    return Cause.HEARTBEAT_STOPPED if overdue else None


def recoverer_ttl_s(s: Situation) -> float:
    assert s.profile.lease
    return max(s.profile.lease.terms.ttl_s, MIN_RECOVERER_TTL_S)


def _appoint(change: Change, recoverer: Recoverer | None) -> None:
    until = change.now + recoverer_ttl_s(change.before)
    change.set(token=change.profile.token + 1, recoverer=recoverer and replace(recoverer, expires_at=until))


def _is_kept_for_task(lease: Lease) -> bool:
    """Does the profile wait for a task that is not this lease's? It may be a visit, or a check of the login."""
    return not lease.policy.has_task and lease.came_from is State.RESUME_PENDING


def quarantine(
    s: Situation, token: int, ending: Ending, recoverer: Recoverer | None, incident_id: str
) -> Change:
    """Revoke the lease with `token`. The change is empty if someone else has dealt with it."""
    change, lease = Change(s), s.profile.lease
    if lease is None or s.profile.token != token or s.profile.state is State.QUARANTINED:
        return change
    own_word = recoverer is not None and recoverer.process == lease.owner.guard
    if ending.cause is Cause.HEARTBEAT_STOPPED and s.now < lease.forfeits_at and not own_word:
        return change  # a heartbeat came in since the caller looked
    if (
        lease.directory_lock is None
        and (task := change.own_task)
        and task.attempts == 1
        and ending.cause is Cause.FLAGGED
    ):
        # The check before launch failed. The task is not at fault, and may go to another profile.
        leases.undo_attempt(change)
        change.set(task=None)
        change.set_kind(LeaseKind.MAINTENANCE)
    if s.profile.state is State.HELD:
        change.move("suspected", State.SUSPECTED_STALE, cause=ending.cause)
    task = change.task if _is_kept_for_task(lease) else change.own_task
    if not (task or lease.review):
        change.set(task=None)  # a verdict during the lease has let it go
    change.incident = Incident(
        id=incident_id,
        profile=s.profile.name,
        task=task.id if task and task.named else None,
        token=token,
        cause=ending.cause,
        detail=ending.detail,
        opened_at=s.now,
        purpose=lease.purpose,
        owner=lease.owner.label,
        evidence=Evidence(browser_was_running=ending.browser_was_running, last_url=lease.last_url),
    )
    change.set(incident=incident_id)
    _appoint(change, recoverer)
    change.move("quarantined", State.QUARANTINED, incident=incident_id, cause=ending.cause, why=ending.detail)
    return change


def take_over(s: Situation, recoverer: Recoverer, dead: str | None) -> Change:
    """Replace a recoverer that is missing, silent, or has the id `dead`. Otherwise the change is empty."""
    change, old = Change(s), s.profile.recoverer
    if s.profile.state is State.QUARANTINED and (old is None or old.id == dead or s.now >= old.expires_at):
        _appoint(change, recoverer)
        change.move("taken_over", State.QUARANTINED, incident=s.profile.incident)
    return change


@fenced
def recoverer_heartbeat(change: Change) -> None:
    assert change.profile.recoverer
    until = change.now + recoverer_ttl_s(change.before)
    change.set(recoverer=replace(change.profile.recoverer, expires_at=until))


@fenced
def step_down(change: Change, why: str) -> None:
    change.set(recoverer=None)
    change.note("recovery_paused", incident=change.profile.incident, why=why)


def _with_task(evidence: Evidence, task: Task | None, proxy_id: str | None) -> Evidence:
    if task is None:
        return evidence
    book, abandoned = task.ledger, None
    if not task.named:
        abandoned = "the task has no id, so nobody can resume it"
    elif task.attempts_since_checkpoint >= decision.MAX_ATTEMPTS_WITHOUT_PROGRESS:
        abandoned = f"{task.attempts_since_checkpoint} attempts made no progress"
    return replace(
        evidence,
        proxy_differed=task.proxy_id != proxy_id and task.status is Status.OPEN,
        flags=tuple(dict.fromkeys(book.flags + evidence.flags)),
        last_step=book.last_step.name if book.last_step else None,
        step_was_sensitive=bool(book.last_step and book.last_step.sensitive),
        unfinished_steps=book.unfinished,
        recent_sensitive_steps=book.recent_sensitive,
        finished_sensitive_steps=book.finished_sensitive,
        writes=book.writes,
        done=task.status is Status.DONE,
        checkpoint=task.checkpoint.name if task.checkpoint else None,
        reached_network=book.reached_network,
        ever_wrote=book.ever_wrote,
        abandoned=abandoned,
    )


@fenced
def decide(change: Change, seen: Evidence) -> None:
    """Join what the recoverer saw to what the store knows, and decide."""
    profile, lease, incident = change.profile, change.profile.lease, change.incident
    assert lease
    assert incident
    login_status.after_failure(change, incident.cause, seen.last_url or lease.last_url)
    change.keep_gap()
    evidence = replace(
        _with_task(
            replace(seen, reached_network=lease.reached_network), change.own_task, profile.options.proxy_id
        ),
        browser_was_running=incident.evidence.browser_was_running,
        last_url=seen.last_url or lease.last_url,
        proxy_id=profile.options.proxy_id,
        review_rollback=profile.options.review_rollback or lease.storage_left_behind,
        open_review=lease.review,
        logged_out=change.profile.login.logged_out,
    )
    # Whatever such a browser sends may avoid the gate, so no checkpoint accounts for it.
    own_browser = seen.own_browser and change.own_task and not lease.terms.repeatable
    evidence = replace(evidence, own_browser=bool(own_browser))
    change.remember(evidence.writes)
    if profile.between_tasks:
        evidence = replace(evidence, done=True)
    if incident.cause is Cause.FLAGGED and not evidence.flags:
        evidence = replace(evidence, flags=(incident.detail,))  # by the guard, not the worker
    if evidence.storage_went_back_s is not None:
        change.set(copy=None)
    change.move("inspected", State.INSPECTED, incident=incident.id, directory=seen.directory, stop=seen.stop)
    incident, task = replace(incident, evidence=evidence), change.task
    if lease.terms.verify_after_s is not None and decision.can_verify(incident, task):
        until = change.now + lease.terms.resume_within_s
        incident, change.page_at = replace(incident, awaited_until=until), (incident.id, until)
    decided = decision.decide(evidence)
    if _is_kept_for_task(lease) and decided.outcome is not Outcome.MANUAL_REVIEW:
        decided = decision.Decision(Outcome.RESUME_PENDING, "The profile is still kept for its task.")
    _conclude(change, incident, decided)
    if lease.review:
        # That one still needs its verdict.
        change.set(incident=lease.review, decided_at=profile.decided_at)
        if task and decision.doubts_the_profile(replace(evidence, open_review=None)):
            # The next request reads the open review's evidence, which lacks this doubt.
            change.set_task(verifications=decision.MAX_VERIFICATIONS)
        if not (change.task and decision.can_settle(change.task)):
            change.page_at = (lease.review, change.now)


def _conclude(change: Change, incident: Incident, decided: decision.Decision) -> None:
    outcome, reason = decided
    change.incident = replace(incident, outcome=outcome, reason=reason, decided_at=change.now)
    task = change.task
    if (
        outcome in (Outcome.RETRY, Outcome.AVAILABLE)
        and task
        and task.status is Status.OPEN
        and not task.checkpoint
    ):
        # Starting over forgets ordinary steps. A sensitive one is forgotten only by a person.
        kept = dict.fromkeys(task.ledger.finished_sensitive, True)
        change.set_task(ledger=replace(task.ledger, finished=kept))
    change.set(incident=incident.id, decided_at=change.now)
    change.move("decided", STATE_AFTER[outcome], incident=incident.id, outcome=outcome, reason=reason)
    change.end_lease()


def give_up_waiting(s: Situation, incident_id: str) -> Change:
    """End a `resume_pending` that nobody came back for. It is a new incident: the old one has its decision."""
    change, old = Change(s), s.incident
    due_at = s.profile.due_at
    if s.profile.state is State.RESUME_PENDING and due_at is not None and s.now >= due_at:
        assert old
        assert s.task
        why = f"{_NOBODY_RESUMED} within {s.task.resume_within_s:g} s"
        evidence = replace(
            _with_task(replace(old.evidence, flags=()), s.task, s.profile.options.proxy_id), abandoned=why
        )
        if evidence.screenshot_age_s is not None:
            evidence = replace(
                evidence, screenshot_age_s=round(evidence.screenshot_age_s + s.now - old.opened_at, 1)
            )
        incident = replace(
            old, id=incident_id, opened_at=s.now, evidence=evidence, ruling=None, awaited_until=None
        )
        _conclude(change, incident, decision.abandon(evidence))
    return change


def was_not_resumed(incident: Incident) -> bool:
    """Then it is no crash of its own. Its cause and evidence are those of the incident before it."""
    return (incident.evidence.abandoned or "").startswith(_NOBODY_RESUMED)


def report_partition(s: Situation, token: int, incident: Incident | None) -> Change:
    """A guard that is back in touch says why it fell silent. Others could only see the silence."""
    change = Change(s)
    change.task = None
    if incident and incident.cause is Cause.HEARTBEAT_STOPPED:
        change.incident = replace(incident, cause=Cause.PARTITIONED)
        change.note("cause_reported", token=token, incident=incident.id, cause=Cause.PARTITIONED)
    return change


def summary(incident: Incident) -> str:
    """One paragraph for a worker's error: the outcome, its reason and the next command."""
    name = incident.profile
    if incident.outcome is None:
        return f"'{name}' is quarantined ({incident.cause}). Next: {hints.command('recover', name)}"
    login = " The profile is logged out." if incident.evidence.logged_out else ""
    return f"Outcome for '{name}': {incident.outcome} ({incident.cause}). {incident.reason}{login} {hints.see(name)}"


def not_done(name: str, why: str, incident: Incident | None) -> ProfileLeaseError:
    """For a worker that ended normally, although its work cannot be whole."""
    kind: type[ProfileLeaseError] = LeaseLost
    if incident and incident.outcome is Outcome.MANUAL_REVIEW:
        kind = NeedsReview
    elif incident and incident.evidence.logged_out:
        kind = NeedsLogin
    rest = summary(incident) if incident else hints.see(name)
    return kind(
        f"The task is not recorded as done. {why} {rest}",
        profile=name,
        task=incident.task if incident else None,
    )


def lease_lost(name: str, task: str | None, incident: Incident | None) -> LeaseLost:
    rest = summary(incident) if incident else hints.see(name)
    return LeaseLost(f"The lease on '{name}' is lost. {rest}", profile=name, task=task)
