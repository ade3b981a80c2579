"""One lease from request to result. `local.py` and `remote.py` differ only behind this interface."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable

from profilelease.client.lease import Lease, log
from profilelease.core import hints
from profilelease.protocol import wire
from profilelease.protocol.errors import LeaseLost, NeedsReview
from profilelease.protocol.options import LeaseOptions
from profilelease.protocol.results import Result


class Transport(ABC):
    """Call `begin`, and if that returns, `end` or `leave`."""

    lease: Lease

    def __init__(self, options: LeaseOptions, program: str = "") -> None:
        self.options = options
        self._pid = os.getpid()
        self._program = program or os.path.basename(sys.argv[0] if sys.argv else "") or "python"

    @abstractmethod
    def begin(self) -> Lease: ...

    @abstractmethod
    def hang_up(self) -> None:
        """From another thread: make `begin` give up."""

    @abstractmethod
    def close(self) -> None:
        """In place of `begin`."""

    @property
    @abstractmethod
    def ending_fd(self) -> int:
        """It becomes readable when the lease ends by itself."""

    @abstractmethod
    def adopt(self, pid: int, is_running: Callable[[], bool]) -> None:
        """That child does the work, so the heartbeat stops while it is frozen."""

    @abstractmethod
    def _end(self, cause: str | None, detail: str) -> Result: ...

    def end(self, cause: str | None = None, detail: str = "") -> Result:
        """Without a cause, the task is done. Returns how the lease really ended."""
        result = self._end(cause, detail)
        for problem in filter(None, [*result.warnings, result.snapshot_problem]):
            log().warning("%s", problem)
        log().info("ended %r: %s", self.lease, result.outcome or "released")
        return result

    def leave(self, error: BaseException | None) -> None:
        """End as a `with` block does."""
        if os.getpid() != self._pid:
            return  # a forked child has no say
        if error is None or (isinstance(error, SystemExit) and not error.code):
            result = self.end()
            if result.refusal:
                raise self._invite_to_verify(wire.error_of(result.refusal))
            if not result.done:
                raise self._lost("the task was recorded as done", result)
            if result.summary:
                log().warning("%s", result.summary)
        else:
            self._invite_to_verify(error)
            # Only its type is kept: a message can hold a URL's secrets.
            result = self.end("task_failed", type(error).__name__)
            for note in filter(None, [self.explain(result), result.proxy_error]):
                error.add_note(f"profilelease: {note}")

    def explain(self, result: Result) -> str:
        if result.summary or result.done:
            return result.summary or "Its `with` block has ended. Acquire the profile again."
        return f"It has no decision yet. Next: {hints.command('recover', self.lease.profile)}"

    def _lost(self, before: str, result: Result) -> LeaseLost:
        name = self.lease.profile
        text = f"The lease on '{name}' was lost before {before}. {self.explain(result)}"
        return LeaseLost(text, profile=name, task=self.lease.task)

    def _invite_to_verify(self, error: BaseException) -> BaseException:
        """The next delivery may settle the doubt. If it may not, `acquire` refuses it for good."""
        if isinstance(error, NeedsReview) and self.options.verify_after is not None:
            error.retryable = True
        return error
