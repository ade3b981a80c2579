"""One lease from request to result, and `acquire()` on top of it."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterator
from typing import Any, Literal

from profilelease.client.base_acquisition import BaseAcquisition
from profilelease.client.guard_process import ENDING_S, SILENCE_S, Guard, encode, receive
from profilelease.client.lease import Lease
from profilelease.core.errors import LeaseLost, ProfileLeaseError, StoreUnavailable
from profilelease.core.messages import Message
from profilelease.protocol import calls
from profilelease.settings import ACCESS_TOKEN_VARIABLE, SERVER_VARIABLE

_log = logging.getLogger("profilelease")

DEFAULTS: Message = {
    "profile": None,
    "tag": None,
    "task": None,
    "wait": 0,
    "ttl": 30,
    "grace": 15,
    "max_runtime": 3600,
    "resume_within": 900,
    "repeatable": False,
    "read_only": False,
    "verify_after": None,
    "approve": None,
    "approve_within": 300,
    "public_only": False,
    "outsider": False,
    "headless": True,
    "kind": "task",
    "fresh": 0,
    "scope": None,
    "max_browsers": None,
}


class Acquisition(BaseAcquisition):
    """A lease on this host. It starts a guard at once."""

    def __init__(self, program: str | None = None, **options: Any) -> None:
        super().__init__(program, options)
        self._loss: Message | None = None
        self.guard = Guard(
            {**DEFAULTS, **options, "op": "acquire", "pid": self._pid, "program": self._program}
        )

    @property
    def ending_fd(self) -> int:
        return self.guard.socket.fileno()  # during a lease, a guard speaks only when it ends

    def begin(self) -> Lease:
        try:
            granted = receive(self.guard.socket, SILENCE_S)
            if granted is None:
                raise StoreUnavailable("The guard stopped before it had a lease. Try again.")
        except BaseException:
            self.guard.close()
            raise
        self.granted = granted
        self.lease = Lease(granted, lambda mark: self.explain(self._recover_without_guard(mark)))
        if self.guard.has_news():  # we were frozen while we waited
            raise LeaseLost(
                f"The lease on '{self.lease.profile}' was lost before it could be used. "
                + self.explain(self.end("task_failed", "LeaseLost")),
                profile=self.lease.profile,
                task=self.lease.task,
            )
        _log.info("acquired %r", self.lease)
        return self.lease

    def end(self, cause: str | None = None, detail: str = "") -> Message:
        """Without a cause, the task is done. Returns how the lease really ended."""
        try:
            self.guard.send(encode({"cause": cause, "detail": detail}))
            result = (
                receive(self.guard.socket, min(self.granted["patience_s"] + 5, SILENCE_S), ENDING_S) or {}
            )
        except ProfileLeaseError:
            result = {}
        finally:
            self.guard.close()
        decided = cause and result.get("outcome")
        if not (decided or result.get("done") or result.get("unreachable") or result.get("refusal")):
            result |= self._recover_without_guard(None if cause else "finish")
        return self._logged(result)

    def adopt(self, pid: int, is_running: Callable[[], bool]) -> None:
        self.lease._ask(calls.Adopt(pid), 10)

    def hang_up(self) -> None:
        self.guard.hang_up()

    def close(self) -> None:
        self.guard.close()

    def _recover_without_guard(self, mark: str | None) -> Message:
        """Have a new process recover the lease if need be, and enter our late `mark` in the trail."""
        if self._loss and mark != "finish":
            return self._loss  # one late mark in the trail is enough
        helper = Guard(
            {
                "op": "lost_guard",
                "profile": self.lease.profile,
                "token": self.lease.token,
                "write": mark,
                "unresolved": self.lease.doubt is not None,
            }
        )
        try:
            self._loss = receive(helper.socket, SILENCE_S, ENDING_S) or {"done": False}
        except ProfileLeaseError:
            self._loss = {"done": False}
        finally:
            helper.close()
        return self._loss


def start(program: str | None = None, **options: Any) -> BaseAcquisition:
    """A worker's request, to the server if one is set."""
    if not (server := os.environ.get(SERVER_VARIABLE)):
        return Acquisition(program, **options)
    from profilelease.client.remote_acquisition import RemoteAcquisition

    changed = {name: value for name, value in options.items() if value != DEFAULTS[name]}
    return RemoteAcquisition(server, os.environ.get(ACCESS_TOKEN_VARIABLE), program, changed)


@contextlib.contextmanager
def acquire(
    profile: str | None = None,
    *,
    tag: str | None = None,
    task: str | None = None,
    wait: float | None = 0,
    ttl: float = 30,
    grace: float = 15,
    max_runtime: float | None = 3600,
    resume_within: float = 900,
    repeatable: bool = False,
    headless: bool = True,
    read_only: bool = False,
    verify_after: float | None = None,
    approve: Literal["sensitive", "all"] | None = None,
    approve_within: float = 300,
) -> Iterator[Lease]:
    """Lease a profile, or any free one with a tag, for the length of a `with` block. Times are seconds.

    Leaving the block normally records the task as done. Leaving it by an exception starts a recovery, and
    the exception gets a note with the decision.
    """
    acquisition = start(
        profile=profile,
        tag=tag,
        task=task,
        wait=wait,
        ttl=ttl,
        grace=grace,
        max_runtime=max_runtime,
        resume_within=resume_within,
        repeatable=bool(repeatable),
        headless=bool(headless),
        read_only=bool(read_only),
        verify_after=verify_after,
        approve=approve,
        approve_within=approve_within,
    )
    lease = acquisition.begin()
    try:
        yield lease
    except BaseException as error:
        acquisition.leave(error)
        raise
    acquisition.leave(None)
