"""What `--json`, the API and the webhook report. These shapes are public: add fields, never change one."""

from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from msgspec import Struct, convert
from msgspec.structs import replace

from profilelease.core.change import Situation
from profilelease.core.kinds import Purpose
from profilelease.core.leasing import deliveries, leases
from profilelease.core.logins import login_status
from profilelease.core.questions import Question, QuestionStatus
from profilelease.core.records import (
    Condition,
    Event,
    Finding,
    Incident,
    Lease,
    LoginStatus,
    Profile,
    Status,
    Stop,
    Task,
)
from profilelease.core.recovery import timeline
from profilelease.core.states import Cause, Outcome, State, Verdict
from profilelease.core.terms import Approve
from profilelease.core.writes.approvals import Approval, ApprovalStatus, Delivery, Repeat
from profilelease.core.writes.ledger import Risk
from profilelease.services.context import Fleet
from profilelease.store import queries

V = TypeVar("V")

# Clients resolve these two as folders, even when they are encoded.
_DOT_SEGMENTS = {".": ".;", "..": "..;"}
_DOT_NAMES = {segment: name for name, segment in _DOT_SEGMENTS.items()}


class WriteView(Struct, frozen=True):
    at: datetime
    method: str
    url: str
    risk: Risk
    status: int | None
    operation: str | None
    why: str
    by: str | None  # the person who had the task's tab


class EvidenceView(Struct, frozen=True, kw_only=True):
    last_url: str | None
    last_step: str | None
    step_was_sensitive: bool
    screenshot: str | None = None
    screenshot_age_s: float | None
    proxy_id: str | None
    browser_was_running: bool | None
    stop: Stop
    directory: Condition
    findings: tuple[Finding, ...]
    native_locks: dict[str, str]
    checkpoint: str | None
    unfinished_steps: tuple[str, ...]
    writes: list[WriteView]
    flags: tuple[str, ...]
    storage_went_back_s: float | None


class VerdictView(Struct, frozen=True):
    verdict: Verdict
    by: str
    at: datetime
    note: str
    step_done: bool


class IncidentView(Struct, frozen=True, kw_only=True):
    id: str
    profile: str
    task: str | None
    token: int
    title: str = ""  # what happened, in words
    owner: str | None  # of the lease that ended
    cause: Cause
    detail: str
    opened_at: datetime
    outcome: Outcome | None
    reason: str | None
    decided_at: datetime | None
    evidence: EvidenceView
    verdict: VerdictView | None = None
    awaited_until: datetime | None  # its task may still come back and settle it
    part_of: str | None = (
        None  # the incident whose review was open already, and whose verdict covers this one
    )


class LeaseView(Struct, frozen=True, kw_only=True):
    owner: str
    purpose: Purpose
    token: int
    granted_at: datetime
    heartbeat_at: datetime
    expires_at: datetime
    worker_pid: int
    guard_pid: int
    browser_pid: int | None


class TaskView(Struct, frozen=True, kw_only=True):
    id: str | None
    status: Status
    attempts: int
    checkpoint: str | None
    finished_steps: list[str]


class LoginView(Struct, frozen=True, kw_only=True):
    status: LoginStatus
    checked_at: datetime | None
    reason: str | None
    logged_out_since: datetime | None
    attempts: int  # by the login command, since the login last worked
    gave_up: bool  # the command will not be run again, so a person is needed


class ProfileView(Struct, frozen=True, kw_only=True):
    name: str
    state: State
    token: int
    enabled: bool
    directory: str
    account: str | None
    tags: tuple[str, ...]
    proxy_id: str | None
    browser: str | None
    review_rollback: bool
    files_only_with: str | None  # set while a failed upload keeps a roaming profile from other hosts
    lease: LeaseView | None
    task: TaskView | None
    resume_by: datetime | None
    incident: IncidentView | None
    login: LoginView
    check_url: str | None
    logged_in: str | None
    logged_in_text: str | None
    login_url: str | None
    min_gap_s: float
    rests_until: datetime | None
    rest_reason: str | None
    approve: Approve | None
    sites: tuple[str, ...]
    load_from: tuple[str, ...]
    user_agent: str | None  # an adopted one has the version that the browser had then


class EventView(Struct, frozen=True):
    at: datetime
    kind: str
    token: int
    state: State
    task: str | None
    incident: str | None
    detail: dict[str, Any]


def moment(at: float) -> datetime:
    return datetime.fromtimestamp(at, UTC)


def _view(record: object, kind: type[V]) -> V:
    """From the record's fields of the same names, with its times as moments."""
    return convert(record, kind, from_attributes=True, strict=False)


def profile_view(fleet: Fleet, s: Situation, screenshot: str | None = None) -> ProfileView:
    """`screenshot` says where the reader can find the incident's."""
    profile, options, copy = s.profile, s.profile.options, s.profile.copy
    stranded = fleet.roams(profile) and not profile.lease
    rests = s.now < profile.ready_at
    return ProfileView(
        name=profile.name,
        state=leases.suspect(s).profile.state,  # true even before anyone has written it down
        token=profile.token,
        enabled=profile.enabled,
        directory=str(fleet.directory(profile)),
        account=options.account,
        tags=options.tags,
        proxy_id=options.proxy_id,
        browser=options.browser,
        review_rollback=options.review_rollback,
        files_only_with=(copy.owner or copy.host) if stranded and copy and not copy.published else None,
        lease=_lease_view(profile.lease) if profile.lease else None,
        task=task_view(s.task) if s.task else None,
        resume_by=moment(profile.resume_by) if profile.resume_by else None,
        incident=incident_view(s.incident, screenshot) if s.incident else None,
        login=_login_view(profile),
        check_url=options.check_url,
        logged_in=options.logged_in,
        logged_in_text=options.logged_in_text,
        login_url=options.login_url,
        min_gap_s=options.min_gap_s,
        rests_until=moment(profile.ready_at) if rests else None,
        rest_reason=profile.rest_reason if rests else None,
        approve=options.approve,
        sites=options.sites,
        load_from=options.load_from,
        user_agent=profile.identity_in_force.user_agent,
    )


def _login_view(profile: Profile) -> LoginView:
    login = profile.login
    return LoginView(
        status=login.status,
        checked_at=moment(login.checked_at) if login.checked_at else None,
        reason=login.reason,
        logged_out_since=moment(login.logged_out_since) if login.logged_out_since else None,
        attempts=login.attempts,
        gave_up=login_status.has_given_up(profile),
    )


def _lease_view(lease: Lease) -> LeaseView:
    return LeaseView(
        owner=lease.owner.label,
        purpose=lease.purpose,
        token=lease.token,
        granted_at=moment(lease.granted_at),
        heartbeat_at=moment(lease.renewed_at),
        expires_at=moment(lease.expires_at),
        worker_pid=lease.owner.worker.pid,
        guard_pid=lease.owner.guard.pid,
        browser_pid=lease.browser.pid if lease.browser else None,
    )


def task_view(task: Task) -> TaskView:
    return TaskView(
        id=task.id if task.named else None,
        status=task.status,
        attempts=task.attempts,
        checkpoint=task.checkpoint.name if task.checkpoint else None,
        finished_steps=list(task.ledger.finished),
    )


def incident_view(incident: Incident, screenshot: str | None = None) -> IncidentView:
    view = _view(incident, IncidentView)
    return replace(
        view,
        title=timeline.title_of(incident),
        owner=incident.owner or None,
        verdict=incident.ruling and _view(incident.ruling, VerdictView),
        part_of=incident.evidence.open_review,
        evidence=replace(view.evidence, screenshot=screenshot),
    )


def is_awaited(incident: IncidentView) -> bool:
    """Is its task still expected to come back and verify?"""
    until = incident.awaited_until
    return bool(until and not incident.verdict and until > datetime.now(UTC))


def event_view(e: Event) -> EventView:
    return _view(e, EventView)


def profile_path(name: str) -> str:
    return f"/profiles/{_segment(name)}"


def task_path(task_id: str) -> str:
    return f"/tasks/{_segment(task_id)}"


def _segment(name: str) -> str:
    return _DOT_SEGMENTS.get(name) or quote(name, safe="")


def name_in_path(segment: str) -> str:
    return _DOT_NAMES.get(segment) or unquote(segment)


class SnapshotView(Struct, frozen=True, kw_only=True):
    id: str
    at: datetime
    token: int
    clean: bool  # False: taken after a crash, or of files that were not sound
    reason: str
    current: bool  # the one that the next snapshot builds on, and that another host would fetch
    former: bool  # of a removed profile that had this name and another directory
    identical: bool  # another in the list has the same content, and so the same id
    files: int
    size_bytes: int
    added_bytes: int
    skipped: tuple[str, ...]
    login: LoginStatus  # what a check found on these files


def list_snapshots(fleet: Fleet, name: str) -> list[SnapshotView]:
    """Newest first."""
    profile, numbered = fleet.store.read(name).profile, queries.snapshots(fleet.store, name)
    current, stored = profile.snapshot, numbered.values()
    copies = Counter(snapshot.id for snapshot in stored)
    in_use = next((snapshot for snapshot in stored if current and snapshot.id == current.id), None)
    return [
        SnapshotView(
            id=snapshot.id,
            at=moment(snapshot.at),
            token=snapshot.token,
            clean=snapshot.clean,
            reason=snapshot.reason,
            current=snapshot is in_use,
            former=number <= profile.inherited_version,
            identical=copies[snapshot.id] > 1,
            files=snapshot.files,
            size_bytes=snapshot.size_bytes,
            added_bytes=snapshot.added_bytes,
            skipped=snapshot.skipped,
            login=snapshot.checked,
        )
        for number, snapshot in numbered.items()
    ]


def newest_with_login(fleet: Fleet, name: str) -> SnapshotView | None:
    """The one to offer in place of damaged files."""
    own = (each for each in list_snapshots(fleet, name) if each.clean and not each.former)
    return next((each for each in own if each.login is LoginStatus.OK), None)


class RepeatView(Struct, frozen=True):
    id: str
    status: ApprovalStatus  # as it was when the repeat came
    asked_at: datetime
    by: str | None
    times_approved: int
    closed_at: datetime | None
    delivery: Delivery | None


class ApprovalView(Struct, frozen=True, kw_only=True):
    """It holds none of the request's fields."""

    id: str
    profile: str
    task: str | None
    token: int | None  # of its lease
    method: str
    url: str
    operation: str | None
    risk: Risk
    why: str
    incomplete: bool
    repeats: RepeatView | None
    sent_before: tuple[str, ...]
    sent_by: str | None  # the person who had the task's tab
    asked_at: datetime
    expires_at: datetime
    status: ApprovalStatus
    by: str | None
    note: str
    closed_at: datetime | None
    delivery: Delivery | None  # of one that is approved, while the trail tells


def approval_view(approval: Approval, delivery: Delivery | None = None) -> ApprovalView:
    write = approval.write
    return ApprovalView(
        id=approval.id,
        profile=approval.profile,
        task=approval.task,
        token=approval.token,
        method=write.method,
        url=write.url,
        operation=write.operation,
        risk=write.risk,
        why=write.why,
        incomplete=approval.incomplete,
        repeats=_repeat_view(approval.repeats) if approval.repeats else None,
        sent_before=approval.sent_before,
        sent_by=write.by,
        asked_at=moment(approval.asked_at),
        expires_at=moment(approval.expires_at),
        status=approval.status,
        by=approval.by,
        note=approval.note,
        closed_at=moment(approval.closed_at) if approval.closed_at else None,
        delivery=delivery,
    )


class QuestionView(Struct, frozen=True, kw_only=True):
    """It never holds the reply."""

    id: str
    profile: str
    task: str | None
    message: str
    reply: bool  # it wants a line of text. Otherwise it offers the task's tab
    owner: str  # of its lease. Only a server on that host can show the tab
    asked_at: datetime
    expires_at: datetime
    status: QuestionStatus
    by: str | None
    note: str
    closed_at: datetime | None


def question_view(question: Question) -> QuestionView:
    return QuestionView(
        id=question.id,
        profile=question.profile,
        task=question.task,
        message=question.message,
        reply=question.reply,
        owner=question.owner,
        asked_at=moment(question.asked_at),
        expires_at=moment(question.expires_at),
        status=question.status,
        by=question.by,
        note=question.note,
        closed_at=moment(question.closed_at) if question.closed_at else None,
    )


def _repeat_view(r: Repeat) -> RepeatView:
    closed_at = moment(r.closed_at) if r.closed_at else None
    return RepeatView(r.id, r.status, moment(r.asked_at), r.by, r.times_approved, closed_at, r.delivery)


def in_utc(at: datetime) -> str:
    """A time inside a sentence. The console finds this form, and shows it in the reader's zone."""
    return f"{at:%Y-%m-%d %H:%M:%S} UTC"


def delivery_in_words(delivery: Delivery | None, subject: str = "It") -> str:
    return f"{subject} {deliveries.in_words(delivery)}." if delivery else ""


def repeat_warning(view: ApprovalView, when: Callable[[datetime], str] = in_utc) -> str | None:
    """What a person must know before they answer a repeat."""
    if (r := view.repeats) is None:
        return None
    if r.times_approved:
        times = "once" if r.times_approved == 1 else f"{r.times_approved} times"
        at = f" at {when(r.closed_at)}" if r.closed_at else ""  # earlier releases did not keep it
        then = delivery_in_words(r.delivery, "That one")
        return f"This is a repeat: the same was approved {times} before, last by {r.by}{at}. {then}".rstrip()
    if r.status is ApprovalStatus.WAITING:
        return f"This is a repeat: the same was still waiting as approval {r.id}. Approve at most one."
    earlier = f"denied by {r.by}" if r.status is ApprovalStatus.DENIED else "never sent"
    return f"This is a repeat: the same was asked at {when(r.asked_at)}, and {earlier}."
