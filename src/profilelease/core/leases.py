"""Granting, renewing and releasing a lease, and the token check on every commit."""

import functools
import json
import math
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any, Concatenate, ParamSpec

from msgspec import Struct
from msgspec.structs import replace

from profilelease.core import hints, logins, verification
from profilelease.core.access import Scope
from profilelease.core.change import Change, Situation
from profilelease.core.errors import AlreadyDone, Busy, InvalidInput, LeaseLost, NeedsReview, UnknownProfile
from profilelease.core.processes import ProcessId
from profilelease.core.records import (
    Copy,
    DirectoryLock,
    Lease,
    Login,
    LoginStatus,
    Owner,
    Purpose,
    Snapshot,
    Status,
    Task,
)
from profilelease.core.retention import BEFORE_RESTORE
from profilelease.core.states import State
from profilelease.core.terms import Terms, stricter
from profilelease.protocol.results import Checkpoint

P = ParamSpec("P")
FencedRule = Callable[[Situation, int], Change]

GRANTED_FROM = {
    Purpose.TASK: (State.AVAILABLE,),  # its own task also resumes or verifies it
    Purpose.VISIT: (State.AVAILABLE, State.RESUME_PENDING, State.MANUAL_REVIEW),
    Purpose.LOGIN: (State.AVAILABLE, State.RESUME_PENDING, State.MANUAL_REVIEW),
    Purpose.LEARNING: (State.AVAILABLE, State.RESUME_PENDING, State.MANUAL_REVIEW),
    Purpose.MAINTENANCE: (State.AVAILABLE, State.MANUAL_REVIEW),
}


class LeaseRequest(Struct, frozen=True, kw_only=True):
    """What someone asks for."""

    id: str  # random; it becomes the lease's id
    owner: Owner
    purpose: Purpose = Purpose.TASK
    task: str | None = None
    terms: Terms = Terms()
    fresh_s: float = 0.0  # a check is refused if there was one this recently, on any host
    logs_in: bool = False  # it is for the user's login command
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
    profile, name = s.profile, s.profile.name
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
        verification.is_under_way(s) or verification.is_possible(s.incident, s.task)
    )
    if in_review and request.purpose is Purpose.TASK and not verifies:
        reason = f" {s.incident.reason}" if s.incident and s.incident.reason else ""
        raise NeedsReview(
            f"Profile '{name}' waits for a person.{reason} {hints.see(name)}",
            for_token=None if own else f"Profile '{name}' waits for a person. {hints.see(name)}",
            **about,
        )
    if not profile.enabled and request.purpose is Purpose.TASK:
        raise Busy(f"Profile '{name}' is disabled. Next: {hints.command('enable', name)}", **about)
    if profile.login.logged_out and request.purpose is Purpose.TASK:
        raise logins.needs_login(profile, request.task)
    if request.purpose in (Purpose.TASK, Purpose.LOGIN, Purpose.LEARNING):
        _check_timing(s, request)
    if verify_after_s is not None and profile.state is State.MANUAL_REVIEW:
        if (left_s := verification.wait_s(s, verify_after_s)) > 0:
            raise Busy(
                f"Task '{request.task}' may look at the site in {math.ceil(left_s)} s: what it sent may still "
                "land. Wait for that with wait=SECONDS.",
                **about,
            )
    elif profile.state not in GRANTED_FROM[request.purpose] and not (
        own and profile.state is State.RESUME_PENDING
    ):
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
    if request.logs_in:
        logins.check_attempt(s)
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


def grant(s: Situation, request: LeaseRequest, known: Task | None) -> Change:
    check_request(s, request, known)
    change = Change(s)
    if request.purpose is Purpose.TASK:
        task = known or Task(
            id=request.task or f"unnamed-{request.id}-{s.profile.token + 1}-{s.profile.name}",
            profile=s.profile.name,
            local=not request.terms.outsider,
            named=bool(request.task),
        )
        begin_attempt(change, task, request.terms, is_new=known is None)
    floor = s.profile.options.approve if request.purpose is Purpose.TASK else None
    lease = Lease(
        id=request.id,
        token=s.profile.token + 1,
        purpose=request.purpose,
        owner=request.owner,
        terms=replace(request.terms, approve=stricter(request.terms.approve, floor)),
        came_from=s.profile.state,
        granted_at=s.now,
        renewed_at=s.now,
        review=s.profile.incident if s.profile.state is State.MANUAL_REVIEW else None,
    )
    change.set(token=lease.token, lease=lease)
    change.move("granted", State.HELD, owner=request.owner.label, purpose=request.purpose)
    if request.logs_in:
        logins.begin_attempt(change)
    elif request.purpose in (Purpose.TASK, Purpose.VISIT) and s.profile.login == Login():
        logins.doubt_check(change)  # it may be logged in before its first check
    return change


def begin_attempt(change: Change, task: Task, terms: Terms, *, is_new: bool) -> None:
    profile = change.profile
    change.claims_task = is_new
    change.task = replace(
        task,
        attempts=task.attempts + 1,
        attempts_since_checkpoint=task.attempts_since_checkpoint + 1,
        verifications=task.verifications + (profile.state is State.MANUAL_REVIEW),
        resume_within_s=terms.resume_within_s,
        proxy_id=task.proxy_id if task.has_progress else profile.options.proxy_id,
        ledger=replace(task.ledger, running=()),
    )
    change.set(task=task.id)


def holds(s: Situation, token: int) -> bool:
    """Is `token` the live one, whether of the lease or of its recoverer?"""
    profile = s.profile
    if profile.token != token or profile.lease is None:
        return False
    if profile.state is State.QUARANTINED:
        return profile.recoverer is not None
    return s.now < profile.lease.forfeits_at


def fenced(rule: Callable[Concatenate[Change, P], None]) -> Callable[Concatenate[Situation, int, P], Change]:
    """Make `rule` a commit that names its token. With a stale one, only the refusal is stored."""

    @functools.wraps(rule)
    def checked(s: Situation, token: int, /, *args: P.args, **kwargs: P.kwargs) -> Change:
        if not holds(s, token):
            return refuse(s, token, rule.__name__)
        change = Change(s)
        rule(change, *args, **kwargs)
        return change

    return checked


def together(s: Situation, token: int, rules: Iterable[FencedRule]) -> Change:
    """One commit for rules that change only the profile, its task and its trail."""
    whole = Change(s)
    for rule in rules:
        part = rule(Situation(whole.profile, whole.task, s.incident, s.now), token)
        if part.refusal:
            return refuse(s, token, part.events[-1].detail["write"])
        whole.profile, whole.task = part.profile, part.task
        whole.events += part.events
    return whole


def refuse(s: Situation, token: int, write: str) -> Change:
    change, name = Change(s), s.profile.name
    change.task = None  # whatever task is active now, the refused write was not its own
    change.note("refused", token=token, write=write, current_token=s.profile.token)
    change.refusal = LeaseLost(
        f"The lease on '{name}' with token {token} is over, so its {write} was refused. {hints.see(name)}",
        profile=name,
    )
    return change


def refuse_if_stale(s: Situation, token: int, write: str) -> Change:
    return Change(s) if holds(s, token) else refuse(s, token, write)


def revive(change: Change) -> None:
    change.set_lease(renewed_at=change.now)
    if change.profile.state is State.SUSPECTED_STALE:
        change.move("renewed", State.HELD)


@fenced
def heartbeat(change: Change, last_url: str | None = None) -> None:
    revive(change)
    if last_url:
        change.set_lease(last_url=last_url)


def suspect(s: Situation) -> Change:
    """Anyone may record that a lease has been silent for its `ttl`."""
    change = Change(s)
    if s.profile.state is State.HELD and s.profile.lease and s.now >= s.profile.lease.expires_at:
        change.move("suspected", State.SUSPECTED_STALE, silent_s=round(s.now - s.profile.lease.renewed_at, 1))
    return change


@fenced
def record_lock(change: Change, directory_lock: DirectoryLock, key_store: str) -> None:
    """From here on this host's files are the profile's newest."""
    lease = change.profile.lease
    assert lease
    change.set_lease(directory_lock=directory_lock)
    change.set(
        copy=Copy(
            host=lease.owner.host,
            token=lease.token,
            published=False,
            owner=lease.owner.label,
            lock_id=directory_lock.lock_id,
        ),
        key_store=key_store,
        pin_vouches=change.profile.pin_vouches and key_store != "basic",
    )


@fenced
def record_browser(change: Change, browser: ProcessId, brand: str | None) -> None:
    """`brand` is None for a browser that the worker launched itself."""
    change.set_lease(
        browser=browser,
        own_browser=brand is None or bool(change.profile.lease and change.profile.lease.own_browser),
    )
    change.set(brand=brand or change.profile.brand)
    change.note("browser_started", pid=browser.pid, by="guard" if brand else "worker")


@fenced
def record_event(change: Change, kind: str, detail: dict[str, Any]) -> None:
    change.note(kind, **detail)


@fenced
def save_jar(change: Change, sealed: bytes, whole: bool = True) -> None:
    change.jar = sealed
    if not whole:
        change.set_lease(storage_left_behind=True)


@fenced
def save_screenshot(change: Change, token: int, sealed: bytes, age_s: float = 0.0) -> None:
    change.screenshot = (token, sealed)
    if token == change.profile.token:  # the owner's own, which a recoverer on another host will show
        change.set_lease(screenshot_stored_at=change.now - age_s)


@fenced
def save_snapshot(change: Change, snapshot: Snapshot, publish: bool) -> None:
    """Record a snapshot. Publishing moves the pointer that other hosts follow."""
    profile = change.profile
    current, lease = profile.snapshot, profile.lease
    checked = current.checked if current and current.id == snapshot.id else LoginStatus.UNKNOWN
    if lease and lease.checked and lease.token == profile.token and snapshot.clean:
        checked = lease.checked
    snapshot = replace(
        snapshot, at=change.now, token=profile.token, checked=checked, login=LoginStatus.UNKNOWN
    )
    unchanged = current and (current.id, current.clean, current.checked) == (
        snapshot.id,
        snapshot.clean,
        checked,
    )
    if not unchanged or snapshot.reason == BEFORE_RESTORE:  # retention keeps that one by its record
        change.snapshot = snapshot
        change.note("snapshot", id=snapshot.id, clean=snapshot.clean, reason=snapshot.reason)
    if publish:
        change.set(snapshot=snapshot, copy=profile.copy and replace(profile.copy, published=True))


@fenced
def drop_snapshots(change: Change, numbers: tuple[int, ...]) -> None:
    change.dropped_snapshots = numbers
    change.note("pruned", snapshots=len(numbers))


@fenced
def release(change: Change) -> None:
    lease, task = change.profile.lease, change.own_task
    assert lease
    worked = task is not None and not lease.review
    assert not (task and worked) or task.status is Status.DONE, "only a finished task is released"
    revive(change)
    visited = lease.purpose is Purpose.VISIT and lease.reached_network
    if worked or visited:
        logins.forget_attempts(change)
    logins.after_visit(change, lease)
    logins.excuse_attempt(change)
    change.keep_gap()
    change.move("released", State.AVAILABLE if worked else lease.came_from)
    change.end_lease()
    if lease.review and not verification.is_possible(change.incident, change.task):
        change.page_at = (lease.review, change.now)  # there is no point in waiting for the task any longer


def undo_attempt(change: Change) -> None:
    """An attempt that never began does not count, and a first one does not tie the task to the profile."""
    if task := change.own_task:
        change.set_task(
            attempts=task.attempts - 1,
            attempts_since_checkpoint=task.attempts_since_checkpoint - 1,
            verifications=task.verifications - verification.is_under_way(change),
        )
        change.drops_task = task.attempts == 1


@fenced
def withdraw(change: Change, why: str) -> None:
    """Give back a lease whose worker never got it."""
    before = change.profile
    assert before.lease
    undo_attempt(change)
    logins.undo_attempt(change)
    revive(change)
    change.move("released", before.lease.came_from, withdrawn=why)
    change.end_lease()
    change.set(resume_by=before.resume_by or change.profile.resume_by, rested_at=before.rested_at)


@fenced
def check_token(change: Change) -> None:
    """Commits nothing, unless it is refused."""
