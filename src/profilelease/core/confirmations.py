"""Asking a person before an action that can do harm. Each front end puts the question in its own way."""

from collections.abc import Sequence

from profilelease.protocol.errors import ProfileLeaseError

# True is a yes to whatever would be asked. Text is the warning that was read, and is no yes to another.
Confirmed = bool | str

MAX_WARNINGS = 5  # in one question


class NeedsConfirmation(ProfileLeaseError):
    """Nothing has changed. The message says what harm the action could do."""

    retryable = False


def require(warnings: Sequence[str], confirmed: Confirmed) -> None:
    more = len(warnings) - MAX_WARNINGS
    text = " ".join([*warnings[:MAX_WARNINGS], *[f"There are {more:,} more such warnings."] * (more > 0)])
    if text and confirmed not in (True, text):
        raise NeedsConfirmation(text)
