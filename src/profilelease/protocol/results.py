"""What a worker is told."""

from typing import Any, NamedTuple


class Checkpoint(NamedTuple):
    """The place from which a task may safely continue."""

    name: str
    data: Any = None


class SentWrite(NamedTuple):
    method: str
    url: str
    operation: str | None
    status: int | None  # the site's answer, if one was seen


class Doubt(NamedTuple):
    """A sensitive step that an earlier attempt began and did not finish."""

    incident: str
    reason: str
    step: str
    writes: tuple[SentWrite, ...]


class Answer(NamedTuple):
    """A person's, to a question of the task."""

    by: str
    text: str | None  # if a reply was asked for
    writes: tuple[SentWrite, ...]  # what left while they had the tab

    def __repr__(self) -> str:  # a reply is a secret, and must not reach a log by accident
        return f"<Answer by {self.by!r}, with {len(self.writes)} writes>"


class Denial(NamedTuple):
    """A write that waited for approval, and never left."""

    id: str
    method: str
    url: str
    operation: str | None
    status: str  # denied, expired or withdrawn
    by: str | None
    note: str


class ReportedWrite(NamedTuple):
    outcome: str  # that of a write that left, or held, denied or refused
    write: str  # its method, URL and operation, which are a site's text
    detail: str  # completes the sentence that begins with those
    weighty: bool


class Report(NamedTuple):
    """What an agent's calls have sent since the last report, and what is held now."""

    writes: tuple[ReportedWrite, ...]
    left_out: int  # further ones, which only the trail has
    awaits_answer: bool  # of a weighty write
    tabs: tuple[str, ...]
    warnings: tuple[str, ...] = ()  # as with any mark's reply


class Summary(NamedTuple):
    """Where a lease's task stands."""

    profile: str
    task: str | None
    token: int
    attempt: int
    resume: Checkpoint | None
    finished: tuple[str, ...]
    doubt: Doubt | None
    hand_offs: int = 0  # how often it has offered its tab to a person


class Grant(NamedTuple):
    """All that a `Lease` is made from: a `Summary`, and the ways to reach the guard and the browser."""

    profile: str
    task: str | None
    token: int
    attempt: int
    resume: Checkpoint | None
    finished: tuple[str, ...]
    doubt: Doubt | None
    control: str  # where marks go
    patience_s: float  # how long the lease can outlast silence
    cdp_url: str
    debugger_address: str | None = None  # a server's lease lacks these
    executable_path: str | None = None
    user_data_dir: str | None = None
    proxy_url: str | None = None
    hand_offs: int = 0


class Failure(NamedTuple):
    """An error on its way. The fields are those of `ProfileLeaseError`."""

    error: str
    message: str
    retryable: bool = True
    profile: str | None = None
    task: str | None = None
    checkpoint: Any = None  # its name and its data, as a pair
    for_token: str | None = None
    declined: Any = None  # who did, and their note, as a pair


class Result(NamedTuple):
    """How a lease ended. One with no field set says that nothing is known."""

    done: bool = False
    outcome: str | None = None  # of its incident, if it has one that is decided
    summary: str | None = None  # the same in words
    refusal: Failure | None = None  # why the task is not done, although its worker said so
    warnings: tuple[str, ...] = ()
    proxy_error: str | None = None
    asked: bool | None = None  # the worker ended the lease, before anything else did
    used: bool | None = None  # the browser or the gate was
    # These stay on the guard's host.
    snapshot_problem: str | None = None
    unreachable: bool = False  # the store did not answer, and the guard goes on trying
