"""Whether a request for a lease can be granted now, and if not, what its caller is told."""

import json
import math
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace

from profilelease.core import decision, hints
from profilelease.core.access import Scope
from profilelease.core.change import Change, Situation
from profilelease.core.kinds import LeaseKind
from profilelease.core.logins import login_status
from profilelease.core.records import Owner, Status, Task
from profilelease.core.states import State
from profilelease.core.terms import Terms
from profilelease.protocol.errors import AlreadyDone, Busy, InvalidInput, NeedsReview, UnknownProfile
from profilelease.protocol.options import DEFAULTS, LeaseOptions
from profilelease.protocol.results import Checkpoint


class LeaseRequest(Struct, frozen=True, kw_only=True):
    """What someone asks for."""

    id: str  # random; it becomes the lease's id
    owner: Owner
    kind: LeaseKind = LeaseKind.TASK
    task: str | None = None
    terms: Terms = Terms()
    options: LeaseOptions = DEFAULTS
    fresh_s: float = 0.0  # a check is refused if there was one this recently, on any host
    scope: Scope | None = None  # of a remote worker's token
    max_browsers: int | None = None  # of the server that asks for it


def check_scope(s: Situation, request: LeaseRequest, *, asked_by_name: bool) -> None:
    """Whether a profile outside the scope exists, or has this task, is not told. Nor is anything else of it."""
    profile, scope = s.profile, request.scope
    if scope is None or scope.covers(profile.name, () if profile.removed else profile.options.tags):
        return
    if not asked_by_name:
        raise _task_of_another_profile(request)
    raise UnknownProfile(
        f"This token may lease no profile '{profile.name}'. Check the name, or ask for a token that covers it."
    )


def check_scope_of_pool(tag: str, request: LeaseRequest) -> None:
    if request.scope and tag not in request.scope.tags:
        raise UnknownProfile(
            f"This token may lease no pool '{tag}'. Check the tag, or ask for a token with it."
        )


def check_task_is_own(task: Task, terms: Terms) -> None:
    """Ids can be guessed, so a worker's token gets no task of the server's own. It does not run one twice either."""
    if not (terms.outsider and task.local):
        return
    if task.status is not Status.OPEN:
        raise already_done(replace(task, checkpoint=None))
    raise InvalidInput(
        f"Task '{task.id}' was begun on the server itself. Deliver it there, or give this work a new task id.",
        task=task.id,
    )


def _task_of_another_profile(request: LeaseRequest) -> InvalidInput:
    return InvalidInput(
        f"Task '{request.task}' belongs to another profile. Ask for that profile, or give this work a new task id.",
        task=request.task,
    )


def check_request(s: Situation, request: LeaseRequest, known: Task | None) -> None:
    """Raise the reason why `request` cannot be granted now. `known` is its task, if seen before."""
    profile, name, policy = s.profile, s.profile.name, request.kind.policy
    about = {"profile": name, "task": request.task}
    own = request.task is not None and profile.task == request.task
    in_review = profile.state is State.MANUAL_REVIEW or bool(profile.lease and profile.lease.review)
    check_scope(s, request, asked_by_name=known is None or known.profile != name)
    if known and known.profile != name and request.scope:
        raise _task_of_another_profile(request)
    if known and known.profile != name:
        raise InvalidInput(
            f"Task '{known.id}' belongs to profile '{known.profile}', not '{name}'. Ask for that profile, or "
            "give this work a new task id.",
            **about,
        )
    if known:
        check_task_is_own(known, request.terms)
    if known and known.status is not Status.OPEN and not own:
        raise already_done(known)
    verify_after_s = request.terms.verify_after_s if own and in_review else None
    verifies = verify_after_s is not None and (
        decision.is_verifying(s) or decision.can_verify(s.incident, s.task)
    )
    if in_review and policy.has_task and not verifies:
        reason = f" {s.incident.reason}" if s.incident and s.incident.reason else ""
        raise NeedsReview(
            f"Profile '{name}' waits for a person.{reason} {hints.see(name)}",
            for_token=None if own else f"Profile '{name}' waits for a person. {hints.see(name)}",
            **about,
        )
    if not profile.enabled and policy.has_task:
        raise Busy(f"Profile '{name}' is disabled. Next: {hints.command('enable', name)}", **about)
    if profile.login.logged_out and policy.has_task:
        raise login_status.needs_login(profile, request.task)
    if policy.respects_rest:
        _check_timing(s, request)
    if verify_after_s is not None and profile.state is State.MANUAL_REVIEW:
        if (left_s := decision.wait_to_verify_s(s, verify_after_s)) > 0:
            raise Busy(
                f"Task '{request.task}' may look at the site in {math.ceil(left_s)} s: what it sent may still "
                "land. Wait for that with wait=SECONDS.",
                **about,
            )
    elif profile.state is State.HELD and profile.lease and profile.lease.question:
        asks = f"Profile '{name}' is held by a task that waits for a person's answer."
        raise Busy(
            f"{asks} Next: profilelease questions",
            for_token=f"{asks} Wait for it with wait=SECONDS.",
            **about,
        )
    elif profile.state is State.HELD and profile.lease and (chat := profile.lease.chat):
        raise Busy(
            f"Profile '{name}' is held by an agent, which gives it back when it closes its browser, or "
            f"{chat.idle_s:g} s after its last call. Wait for it.",
            **about,
        )
    elif profile.state not in policy.granted_from and not (own and profile.state is State.RESUME_PENDING):
        raise Busy(
            f"Profile '{name}' is {_occupied(s)}. Wait for it, or look. {hints.see(name)}",
            for_token=f"Profile '{name}' is {profile.state}. Wait for it with wait=SECONDS.",
            **about,
        )


def _check_timing(s: Situation, request: LeaseRequest) -> None:
    profile, name, checked_at = s.profile, s.profile.name, s.profile.login.checked_at
    if s.now < profile.ready_at:
        until = datetime.fromtimestamp(math.ceil(profile.ready_at), UTC)
        left_s = math.ceil(profile.ready_at - s.now)
        rests = f"Profile '{name}' rests until {until:%Y-%m-%d %H:%M:%S} UTC, for {left_s} s more"
        raise Busy(
            f"{rests} ({profile.rest_reason}). Wait for that with wait=SECONDS.",
            profile=name,
            for_token=f"{rests}. Wait for that with wait=SECONDS.",
        )
    if request.kind.policy.is_login_attempt:
        login_status.check_attempt(s)
    elif checked_at and 0 <= s.now - checked_at < request.fresh_s:
        raise Busy(f"The login of '{name}' has just been checked.", profile=name)


def may_move(s: Situation, task: Task) -> bool:
    """May a pool's task leave its profile for another? Only a logged-out one, on which it has left nothing."""
    idle = task.status is Status.OPEN and s.profile.task != task.id
    return s.profile.login.logged_out and idle and not (task.ledger.ever_wrote or task.checkpoint)


def let_move(s: Situation, task: Task | None) -> Change:
    """Forget such a task, so that its next delivery is its first. Otherwise the change is empty."""
    change = Change(s)
    if task and task.profile == s.profile.name and may_move(s, task):
        change.task, change.drops_task = task, True
        change.note("task_moved")
    return change


def already_done(task: Task) -> AlreadyDone:
    what = "was cancelled by a person" if task.status is Status.CANCELLED else "is already done"
    return AlreadyDone(
        f"Task '{task.id}' {what}, and will not run again. Next: {hints.command('log', task.profile)}",
        profile=task.profile,
        task=task.id,
        checkpoint=resume_point(task),
    )


def resume_point(task: Task | None) -> Checkpoint | None:
    return (
        Checkpoint(task.checkpoint.name, json.loads(task.checkpoint.data))
        if task and task.checkpoint
        else None
    )


def _occupied(s: Situation) -> str:
    profile = s.profile
    if profile.state is State.RESUME_PENDING:
        return f"kept for task '{profile.task}', which has progress to resume from"
    if profile.state is State.QUARANTINED or not profile.lease:
        return "quarantined until its last lease has been recovered"
    return f"held by {profile.lease.owner.label}"
