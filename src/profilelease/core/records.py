"""The stored records. Their field names are part of the store's format: add, but never rename."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any, Self

from msgspec import Struct, field
from msgspec.structs import replace

from profilelease.core.kinds import LeaseKind, Policy, Purpose
from profilelease.core.processes import ProcessId
from profilelease.core.questions import Asked, Question
from profilelease.core.states import Cause, Outcome, State, Verdict
from profilelease.core.terms import Approve, Terms
from profilelease.core.writes.approvals import Approval
from profilelease.core.writes.chats import Chat, Sent
from profilelease.core.writes.ledger import Ledger, Replayable, Write


class Condition(StrEnum):
    # What an inspection says about a profile directory.
    FREE = "free"
    STALE = "stale"  # sound, with locks left by a browser that is proven gone
    IN_USE = "in_use"
    DAMAGED = "damaged"
    MISSING = "missing"
    UNKNOWN = "unknown"


class Finding(Struct, frozen=True):
    """One observation. `text` says what we saw and how; `advice` says what to do."""

    code: str
    condition: Condition
    text: str
    advice: str = ""


class Diagnosis(Struct, frozen=True, kw_only=True):
    condition: Condition
    findings: tuple[Finding, ...] = ()
    family: str | None = None  # "chromium" or "firefox"; None for a directory no browser has used
    browser_version: str | None = None
    last_url: str | None = None
    cookie_count: int | None = None
    native_locks: dict[str, str] = {}  # file name -> link target

    @property
    def sound(self) -> bool:
        return self.condition in (Condition.FREE, Condition.STALE)

    def explain(self) -> str:
        """The findings behind the condition, as sentences."""
        decisive = [finding for finding in self.findings if finding.condition is self.condition]
        return " ".join(f"{finding.text} {finding.advice}".strip() for finding in decisive[:3])


class BrowserKind(Struct, frozen=True, kw_only=True):
    """What a browser's own User-Agent depends on."""

    brand: str
    version: str
    mode: str  # "window", "headless" or "shell"
    system: str


class Identity(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What sites see of a profile's browsers. It is empty until the profile's first visit or task."""

    user_agent: str | None = None
    languages: tuple[str, ...] = ()
    own_to: BrowserKind | None = None  # the browser that sent it by itself, if one did


class LoginStatus(StrEnum):
    OK = "ok"
    LOGGED_OUT = "logged_out"
    UNKNOWN = "unknown"


class Owner(Struct, frozen=True, kw_only=True):
    label: str
    host: str  # the id of a home directory; host names change with every container
    worker: ProcessId
    guard: ProcessId


class DirectoryLock(Struct, frozen=True):
    """The kernel lock that a lease holds. Until a lease has one, its gate has never opened."""

    directory: str
    lock_id: str


class Lease(Struct, frozen=True, kw_only=True):
    id: str
    token: int
    purpose: Purpose
    kind: LeaseKind
    owner: Owner
    terms: Terms
    came_from: State
    granted_at: float
    renewed_at: float
    directory_lock: DirectoryLock | None = field(default=None, name="seat")
    browser: ProcessId | None = None
    own_browser: bool = False  # the worker has launched one itself
    last_url: str | None = None
    reached_network: bool = False  # a visit has no task to remember it
    screenshot_stored_at: float | None = field(default=None, name="pictured_at")  # its latest frame's time
    review: str | None = None  # the incident whose review this lease must leave open
    approvals: tuple[Approval, ...] = ()  # those that wait
    question: Question | None = None  # likewise
    sealed_reply: bytes | None = None  # to its last question, until the guard has read it
    storage_left_behind: bool = False  # some change to localStorage is too large to travel with the jar
    task_since: float | None = None  # when it last went on to another task
    checked: LoginStatus | None = None  # by a check that was the last use of its browser
    chat: Chat | None = None  # of the agent that holds it

    @property
    def policy(self) -> Policy:
        return self.kind.policy

    @property
    def waiting(self) -> list[Asked]:
        return [*self.approvals, *filter(None, [self.question])]

    def with_waiting(self, waiting: Sequence[Asked]) -> Self:
        approvals = tuple(each for each in waiting if isinstance(each, Approval))
        question = next((each for each in waiting if isinstance(each, Question)), None)
        return replace(self, approvals=approvals, question=question)

    @property
    def expires_at(self) -> float:
        return self.renewed_at + self.terms.ttl_s

    @property
    def forfeits_at(self) -> float:
        return self.expires_at + self.terms.grace_s


class Recoverer(Struct, frozen=True, kw_only=True):
    id: str
    host: str
    process: ProcessId
    expires_at: float = 0.0


class Copy(Struct, frozen=True, kw_only=True):
    """Where a profile's newest files are."""

    host: str
    token: int
    published: bool  # does the current snapshot hold them?
    owner: str = ""  # the label of the lease that made them, which names the host for a person
    lock_id: str | None = None  # of their directory lock, which a copy of the directory does not share


class Options(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a user sets on a profile."""

    directory: str | None = None  # None: in the home of whichever host has the profile
    account: str | None = None
    tags: tuple[str, ...] = ()
    sealed_proxy: bytes | None = None
    proxy_id: str | None = None
    browser: str | None = None
    review_rollback: bool = False
    check_url: str | None = None
    logged_in: str | None = None  # a CSS selector
    logged_in_text: str | None = None  # which the check page must show too
    login_url: str | None = None  # a URL pattern
    min_gap_s: float = 0.0
    approve: Approve | None = None  # no task's lease has less
    sites: tuple[str, ...] = ()  # nor does any go beyond these lists
    load_from: tuple[str, ...] = ()
    user_agent: str | None = None  # word for word, in place of its identity's

    @property
    def has_check(self) -> bool:
        return bool(self.check_url and self.logged_in)


class Login(Struct, frozen=True, kw_only=True, omit_defaults=True):
    status: LoginStatus = LoginStatus.UNKNOWN
    checked_at: float | None = None
    reason: str | None = None
    logged_out_since: float | None = None
    attempts: int = 0  # by the user's command, since the login was last known to work
    tried_at: float = 0.0
    attempt_pending: bool = False  # the last one has not been judged yet
    confirmed_at: float | None = None  # when a check found it logged out, if nothing has happened since
    inferred: bool = False  # that check saw no login page, so the site may only have changed
    check_unproven: bool = False  # it was set on a profile that may be logged in, and has not passed since

    @property
    def logged_out(self) -> bool:
        return self.status is LoginStatus.LOGGED_OUT


class Snapshot(Struct, frozen=True, kw_only=True):
    id: str
    at: float = 0.0
    token: int = 0
    clean: bool
    reason: str
    side: bool = False  # a late copy from a lost host: kept, and never published
    files: int
    size_bytes: int
    added_bytes: int
    skipped: tuple[str, ...] = ()  # the first few links and special files, which no snapshot holds
    checked: LoginStatus = LoginStatus.UNKNOWN  # what a check found on these very files
    login: LoginStatus = LoginStatus.UNKNOWN  # earlier releases copied the profile's status here, however old


class WallClock(Struct, frozen=True):
    """How a host's wall clock is set. Between restarts, only a step changes this."""

    boot: str  # names the uptime that it is compared with
    offset_s: float  # the time less the uptime


class Profile(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    options: Options = Options()
    state: State = State.AVAILABLE
    token: int = 0
    version: int = 0
    enabled: bool = True
    removed: bool = False  # the row stays, so that tokens keep rising if the name returns
    inherited_version: int = 0  # snapshots up to it are of a removed profile that had this name
    brand: str | None = None
    key_store: str | None = None
    identity: Identity | None = None  # None: an earlier release added it, and no task has run since
    from_window: bool = False  # its directory was last open in a window when it was added
    pin_vouches: bool = True  # for keyring cookies: a browser pinned before they came does not
    lease: Lease | None = None  # stays through quarantine: it names the processes to stop
    recoverer: Recoverer | None = None
    task: str | None = None
    incident: str | None = None
    resume_by: float | None = None
    rested_at: float = 0.0  # when its last lease ended
    ready_at: float = 0.0  # it rests until then
    rest_reason: str | None = None
    decided_at: float | None = None  # its incident's, but kept true through steps of the clock
    clock: WallClock | None = None  # under which these times were written, on SQLite
    login: Login = Login()
    replayable: tuple[Replayable, ...] = ()  # writes that its sites may send again by themselves
    sent_by_chats: tuple[Sent, ...] = ()
    copy: Copy | None = None
    snapshot: Snapshot | None = None

    @property
    def free(self) -> bool:
        return self.state is State.AVAILABLE and self.enabled and not (self.removed or self.login.logged_out)

    @property
    def identity_in_force(self) -> Identity:
        """A User-Agent that was set goes before one that was adopted."""
        adopted, given = self.identity or Identity(), self.options.user_agent
        return Identity(user_agent=given, languages=adopted.languages) if given else adopted

    @property
    def between_tasks(self) -> bool:
        """Has its lease finished one task, and not got another?"""
        return bool(self.lease and self.lease.policy.has_task and self.task is None)

    @property
    def due_at(self) -> float | None:
        """When someone has to act if nothing is heard."""
        if self.state is State.QUARANTINED:
            return self.recoverer.expires_at if self.recoverer else 0.0
        if self.lease:
            return self.lease.expires_at if self.state is State.HELD else self.lease.forfeits_at
        return None if self.login.logged_out else self.resume_by


class Status(StrEnum):
    OPEN = "open"
    DONE = "done"
    CANCELLED = "cancelled"


class StoredCheckpoint(Struct, frozen=True):
    """A stored checkpoint. `data` is JSON text."""

    name: str
    data: str = "null"
    digest: str = ""  # of the data, once the store keeps that apart


class EarlierSteps(Struct, frozen=True):
    """The first of a task's finished steps, which the store keeps apart. A task that was read has them all."""

    count: int
    digest: str


class Task(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    profile: str
    local: bool = False  # it was begun by a worker that needs no access token
    named: bool = True  # False: we made the id up, so nobody can deliver it again
    status: Status = Status.OPEN
    attempts: int = 0
    attempts_since_checkpoint: int = 0  # or since a sensitive step finished
    verifications: int = 0
    checkpoint: StoredCheckpoint | None = None
    resume_within_s: float = 0.0
    proxy_id: str | None = None  # the proxy under which it made its progress
    ledger: Ledger = Ledger()
    earlier_steps: EarlierSteps | None = None

    @property
    def has_progress(self) -> bool:
        return bool(self.checkpoint or self.ledger.finished_sensitive)


class Stop(StrEnum):
    PROVEN = "proven"
    CUT_OFF = "cut_off"
    UNPROVEN = "unproven"


class Evidence(Struct, frozen=True, kw_only=True):
    """All that the decision reads. The recoverer supplies the first group, the store the second."""

    stop: Stop = Stop.PROVEN
    directory: Condition = Condition.FREE
    findings: tuple[Finding, ...] = ()
    native_locks: dict[str, str] = {}
    last_url: str | None = None
    screenshot_age_s: float | None = None
    storage_went_back_s: float | None = None
    own_browser: bool = False  # one that the guard did not launch has used the directory

    browser_was_running: bool | None = None
    proxy_id: str | None = None
    proxy_differed: bool = False
    review_rollback: bool = False
    open_review: str | None = None
    flags: tuple[str, ...] = ()
    last_step: str | None = None
    step_was_sensitive: bool = False
    unfinished_steps: tuple[str, ...] = ()
    recent_sensitive_steps: tuple[str, ...] = ()
    finished_sensitive_steps: tuple[str, ...] = ()
    writes: tuple[Write, ...] = ()
    done: bool = False
    checkpoint: str | None = None
    reached_network: bool = False
    ever_wrote: bool = False
    logged_out: bool = False
    abandoned: str | None = None  # why nobody is expected back


class Ruling(Struct, frozen=True, kw_only=True):
    verdict: Verdict
    by: str
    note: str = ""
    step_done: bool = False
    at: float = 0.0


class Incident(Struct, frozen=True, kw_only=True):
    id: str
    profile: str
    task: str | None
    token: int  # of the lease that ended
    cause: Cause
    detail: str = ""
    opened_at: float
    evidence: Evidence = Evidence()
    outcome: Outcome | None = None
    reason: str | None = None
    decided_at: float | None = None
    ruling: Ruling | None = None
    awaited_until: float | None = None  # its task is expected to verify it, so nobody is paged before then
    purpose: Purpose = Purpose.TASK  # of the lease that ended
    owner: str = ""  # its label


class Event(Struct, frozen=True, kw_only=True):
    at: float
    kind: str
    token: int
    state: State
    task: str | None = None
    incident: str | None = None
    detail: dict[str, Any] = {}
