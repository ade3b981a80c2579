"""What a worker is told."""

from typing import Any, NamedTuple


class Checkpoint(NamedTuple):
    """The place from which a task may safely continue."""

    name: str
    data: Any = None


class DoubtedWrite(NamedTuple):
    method: str
    url: str
    operation: str | None
    status: int | None  # the site's answer, if one was seen


class Doubt(NamedTuple):
    """A sensitive step that an earlier attempt began and did not finish."""

    incident: str
    reason: str
    step: str
    writes: tuple[DoubtedWrite, ...]


class Denial(NamedTuple):
    """A write that waited for approval, and never left."""

    id: str
    method: str
    url: str
    operation: str | None
    status: str  # denied, expired or withdrawn
    by: str | None
    note: str


class Summary(NamedTuple):
    """Where a lease's task stands."""

    profile: str
    task: str | None
    token: int
    attempt: int
    resume: Checkpoint | None
    finished: tuple[str, ...]
    doubt: Doubt | None
