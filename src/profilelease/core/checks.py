"""The results of `doctor`'s checks of a machine. They stand apart from the checks, which do not import on Windows."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from profilelease.protocol.errors import ProfileLeaseError

Status = Literal["ok", "warning", "failed", "skipped"]
Result = tuple[Status, str]


class Check(Struct, frozen=True):
    """An entry of `doctor --json`. The shape is public: add fields, never change one."""

    name: str
    status: Status
    text: str  # with the cure, unless all is well


def run(name: str, check: Callable[[], Result]) -> Check:
    try:
        return Check(name, *check())
    except ProfileLeaseError as error:
        return Check(name, "failed", str(error))
    except OSError as error:
        return Check(name, "failed", f"{error}. Fix that, then try again.")
