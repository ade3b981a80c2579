"""A lease's changes, from its grant to its release, and the token check on every commit."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, Concatenate, ParamSpec

from msgspec.structs import replace

from profilelease.core import decision, hints, site_limits
from profilelease.core.access import Scope
from profilelease.core.change import Change, Situation
from profilelease.core.leasing.admission import LeaseRequest, check_request
from profilelease.core.logins import login_status
from profilelease.core.logins.login_check import Finding
from profilelease.core.processes import ProcessId
from profilelease.core.profiles.retention import BEFORE_RESTORE
from profilelease.core.records import (
    Copy,
    DirectoryLock,
    Lease,
    Login,
    LoginStatus,
    Options,
    Snapshot,
    Status,
    Task,
)
from profilelease.core.site_limits import Limit
from profilelease.core.states import State
from profilelease.core.terms import Terms, stricter
from profilelease.protocol.errors import LeaseLost

P = ParamSpec("P")
FencedRule = Callable[[Situation, int], Change]


def grant(s: Situation, request: LeaseRequest, known: Task | None) -> Change:
    check_request(s, request, known)
    change, policy = Change(s), request.kind.policy
    if policy.has_task:
        task = known or Task(
            id=request.task or f"unnamed-{request.id}-{s.profile.token + 1}-{s.profile.name}",
            profile=s.profile.name,
            local=not request.terms.outsider,
            named=bool(request.task),
        )
        begin_attempt(change, task, request.terms, is_new=known is None)
    lease = Lease(
        id=request.id,
        token=s.profile.token + 1,
        purpose=policy.purpose,
        kind=request.kind,
        owner=request.owner,
        terms=_above_floors(request, s.profile.options) if policy.has_task else request.terms,
        came_from=s.profile.state,
        granted_at=s.now,
        renewed_at=s.now,
        review=s.profile.incident if s.profile.state is State.MANUAL_REVIEW else None,
    )
    change.set(token=lease.token, lease=lease)
    change.move("granted", State.HELD, owner=request.owner.label, purpose=policy.purpose)
    if policy.is_login_attempt:
        login_status.begin_attempt(change)
    elif (policy.has_task or policy.by_person) and s.profile.login == Login():
        login_status.doubt_check(change)  # it may be logged in before its first check
    return change


def _above_floors(request: LeaseRequest, options: Options) -> Terms:
    asked, scope = request.terms, request.scope or Scope()
    floors = Limit("profile", options.sites, options.load_from), Limit("token", scope.sites, scope.load_from)
    limits = site_limits.in_force(*floors, *asked.limits)
    return replace(asked, approve=stricter(asked.approve, options.approve), limits=limits)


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
def save_screenshot(change: Change, token: int, sealed: bytes, taken_at: float = 0.0) -> None:
    """The replay of the lease with `token`, whose latest frame was taken then."""
    lease = change.profile.lease
    if lease and taken_at >= (lease.task_since or 0):  # a finished task's is no evidence
        change.screenshot = (token, sealed)
        change.set_lease(screenshot_stored_at=taken_at)


def forget_screenshot(change: Change) -> None:
    """It was stored in case of an incident, and none came."""
    if change.profile.lease and change.profile.lease.screenshot_stored_at:
        change.screenshot = (change.profile.token, b"")
        change.set_lease(screenshot_stored_at=None)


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
    visited = lease.policy.by_person and lease.reached_network
    if worked or visited:
        login_status.forget_attempts(change)
    login_status.after_visit(change, lease)
    login_status.excuse_attempt(change)
    change.keep_gap()
    forget_screenshot(change)
    change.move("released", State.AVAILABLE if worked else lease.came_from)
    change.end_lease()
    if lease.review and not decision.can_verify(change.incident, change.task):
        change.page_at = (lease.review, change.now)  # there is no point in waiting for the task any longer


def why_not_watched(s: Situation, host: str) -> str | None:
    """Of the profile's lease. `host` is the one whose server would show it."""
    lease = s.profile.lease
    assert lease
    if s.profile.state is State.QUARANTINED:
        return "This lease has ended, and is being recovered."
    if lease.question and lease.question.taken:
        return "A person has taken this task's tab, and may be typing a password. That cannot be watched."
    if lease.own_browser:
        return "The worker has launched its browser itself. That cannot be watched."
    if lease.policy.by_person:
        return "A person is using this browser, and may be typing a password. That cannot be watched."
    if not lease.policy.browser:
        return "This lease is for work on the profile's files, and has no browser."
    if lease.owner.host != host:
        return (
            f"This lease runs on another host: {lease.owner.label} has it. Only a console there can show it."
        )
    return None


def undo_attempt(change: Change) -> None:
    """An attempt that never began does not count, and a first one does not tie the task to the profile."""
    if task := change.own_task:
        change.set_task(
            attempts=task.attempts - 1,
            attempts_since_checkpoint=task.attempts_since_checkpoint - 1,
            verifications=task.verifications - decision.is_verifying(change),
        )
        change.drops_task = task.attempts == 1


@fenced
def withdraw(change: Change, why: str) -> None:
    """Give back a lease whose worker never got it."""
    before = change.profile
    assert before.lease
    undo_attempt(change)
    login_status.undo_attempt(change)
    revive(change)
    change.move("released", before.lease.came_from, withdrawn=why)
    change.end_lease()
    change.set(resume_by=before.resume_by or change.profile.resume_by, rested_at=before.rested_at)


@fenced
def check_token(change: Change) -> None:
    """Commits nothing, unless it is refused."""


@fenced
def login(change: Change, status: LoginStatus, reason: str) -> None:
    login_status.record(change, status, reason)


@fenced
def check_ended(change: Change, found: Finding, is_last: bool) -> None:
    """`is_last`: nothing uses the browser afterwards, so the finding holds for the lease's snapshot."""
    login_status.record_check(change, found)
    if is_last:
        change.set_lease(checked=found.status)


@fenced
def login_command_ended(change: Change, succeeded: bool) -> None:
    login_status.end_attempt(change, succeeded=succeeded)


@fenced
def rest(change: Change, seconds: float, reason: str) -> None:
    """The lease goes on. A longer rest that was asked for earlier stands."""
    if (until := change.now + seconds) > change.profile.ready_at:
        change.set(ready_at=until, rest_reason=reason)
    change.note("rest", seconds=seconds, reason=reason)
