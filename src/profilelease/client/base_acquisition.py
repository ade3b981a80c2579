"""What is the same for a lease on this host and one at a server."""

import logging
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

from profilelease.client.lease import Lease
from profilelease.core import hints
from profilelease.core.errors import LeaseLost, NeedsReview
from profilelease.core.messages import Message, raise_if_failed

_log = logging.getLogger("profilelease")


class BaseAcquisition(ABC):
    """Call `begin`, and if that returns, `end` or `leave`."""

    granted: Message
    lease: Lease

    def __init__(self, program: str | None, options: Mapping[str, object]) -> None:
        self._verifies = options.get("verify_after") is not None
        self._pid = os.getpid()
        self._program = program or os.path.basename(sys.argv[0] if sys.argv else "") or "python"

    @property
    @abstractmethod
    def ending_fd(self) -> int:
        """It becomes readable when the lease ends by itself."""

    @abstractmethod
    def begin(self) -> Lease: ...

    @abstractmethod
    def adopt(self, pid: int, is_running: Callable[[], bool]) -> None:
        """That child does the work, so the heartbeat stops while it is frozen."""

    @abstractmethod
    def end(self, cause: str | None = None, detail: str = "") -> Message:
        """Without a cause, the task is done. Returns how the lease really ended."""

    @abstractmethod
    def hang_up(self) -> None:
        """From another thread: make `begin` give up."""

    @abstractmethod
    def close(self) -> None:
        """In place of `begin`."""

    def leave(self, error: BaseException | None) -> None:
        """End as a `with` block does."""
        if os.getpid() != self._pid:
            return  # a forked child has no say
        lease = self.lease
        if error is None or (isinstance(error, SystemExit) and not error.code):
            result = self.end()
            try:
                raise_if_failed(result.get("refusal") or {})
            except NeedsReview as refusal:
                self._invite_to_verify(refusal)
                raise
            if not result.get("done"):
                raise LeaseLost(
                    f"The lease on '{lease.profile}' was lost before the task was recorded as done. "
                    + self.explain(result),
                    profile=lease.profile,
                    task=lease.task,
                )
            if result.get("summary"):
                _log.warning("%s", result["summary"])
        else:
            self._invite_to_verify(error)
            # Only its type is kept: a message can hold a URL's secrets.
            result = self.end("task_failed", type(error).__name__)
            error.add_note(f"profilelease: {self.explain(result)}")
            if result.get("proxy_error"):
                error.add_note(f"profilelease: {result['proxy_error']}")

    def _invite_to_verify(self, error: BaseException) -> None:
        """The next delivery may settle the doubt. If it may not, `acquire` refuses it for good."""
        if isinstance(error, NeedsReview) and self._verifies:
            error.retryable = True

    def explain(self, result: Message) -> str:
        if result.get("summary") or result.get("done"):
            return str(result.get("summary") or "Its `with` block has ended. Acquire the profile again.")
        return f"It has no decision yet. Next: {hints.command('recover', self.lease.profile)}"

    def _logged(self, result: Message) -> Message:
        for problem in filter(None, [*result.get("warnings", ()), result.get("warning")]):
            _log.warning("%s", problem)
        _log.info("ended %r: %s", self.lease, result.get("outcome") or "released")
        return result
