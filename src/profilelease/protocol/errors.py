"""The public errors. A message says what happened, then what to do next."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from profilelease.protocol.results import Checkpoint


class ProfileLeaseError(Exception):
    """Base of every error. `profile` and `task` are set where they are known."""

    # Could a later delivery succeed with no person's help? A delivery is always safe, so in doubt it could.
    retryable = True
    # The kind, for a CDP client that sees no more: the status of /connect's refusal, and the code of a mark's.
    code = 422
    # What a worker's token is told instead, if the message names this host's files or processes, or others' work.
    for_token: str | None = None

    # Exceptions pickle as (args, __dict__), so the extra fields must stay optional keywords.
    def __init__(
        self,
        message: str,
        *,
        profile: str | None = None,
        task: str | None = None,
        for_token: str | None = None,
    ) -> None:
        super().__init__(message)
        self.for_token = for_token or self.for_token
        self.profile = profile
        self.task = task


class Busy(ProfileLeaseError):
    """Someone else has the profile, or it is disabled. Worth trying again."""

    code = 409


class LeaseLost(ProfileLeaseError):
    """This lease is over and its owner is fenced. Delivering the task again is safe."""

    code = 410


class StoreUnavailable(ProfileLeaseError):
    """The database or the snapshot storage cannot be used just now. Worth trying again."""

    code = 503
    for_token = "The server cannot use its store or its disk just now. Its log says why."


class BrowserUnavailable(ProfileLeaseError):
    """The browser is missing or was refused, or the pinned proxy is down. Worth trying again."""

    code = 503
    for_token = "The server cannot start the browser, or the profile's proxy is down. Its log says why."


class NeedsReview(ProfileLeaseError):
    """A person has to decide before this can go on."""

    code = 423
    retryable = False


class NeedsLogin(NeedsReview):
    """The profile is logged out, and takes no task until it is logged in again."""

    code = 424
    retryable = True  # the login command repairs it, or a pool has another member


class AlreadyDone(ProfileLeaseError):
    """The task was finished or cancelled earlier. `checkpoint` is its last one."""

    code = 412
    retryable = False

    def __init__(
        self,
        message: str,
        *,
        profile: str | None = None,
        task: str | None = None,
        checkpoint: "Checkpoint | None" = None,
    ) -> None:
        super().__init__(message, profile=profile, task=task)
        self.checkpoint = checkpoint


class StepAlreadyDone(ProfileLeaseError):
    """This task has already finished that sensitive step."""

    code = 417
    retryable = False


class NoAnswer(ProfileLeaseError):
    """The person who was asked has declined, or the time ran out. `by` and `note` say who declined, and why."""

    code = 408

    def __init__(
        self,
        message: str,
        *,
        profile: str | None = None,
        task: str | None = None,
        by: str | None = None,
        note: str = "",
    ) -> None:
        super().__init__(message, profile=profile, task=task)
        self.by, self.note = by, note
        self.retryable = by is None  # a person who has said no is not to be asked again and again


class UnknownProfile(ProfileLeaseError):
    """No profile has that name or tag."""

    code = 404
    retryable = False


class InvalidInput(ProfileLeaseError, ValueError):
    """An argument, a setting or a file was refused. Nothing has changed."""

    code = 400
    retryable = False


@contextlib.contextmanager
def about_this_host() -> Iterator[None]:
    """Whatever the block raises is withheld from a worker's token, unless the error says what it may be told."""
    try:
        yield
    except ProfileLeaseError as error:
        error.for_token = error.for_token or "The server cannot open this profile now. Its log says why."
        raise
