"""The one way to hold a lease that is not a task's."""

from typing import Any, Self

from profilelease.client.acquisition import Acquisition
from profilelease.core.errors import LeaseLost
from profilelease.core.kinds import LeaseKind


class Hold:
    """A lease on this host for the length of a `with` block. An exception in the block is no incident.

    After the block, `ended_cleanly` and `notice` say how the lease ended.
    """

    def __init__(self, kind: LeaseKind, name: str, program: str, **options: Any) -> None:
        self._acquisition = Acquisition(
            program,
            profile=name,
            kind=kind,
            headless=kind.policy.browser != "window",
            max_runtime=kind.policy.max_runtime_s,
            **options,
        )
        self.ended_cleanly = False
        self.notice = ""  # empty if it ended cleanly, and there is nothing to add

    def __enter__(self) -> Self:
        self.lease = self._acquisition.begin()
        self.ask = self.lease._ask
        self.adopt, self.ending_fd = self._acquisition.adopt, self._acquisition.ending_fd
        return self

    def __exit__(self, *exception: object) -> None:
        result = self._acquisition.end()
        self.ended_cleanly = bool(result.get("done"))
        if result.get("summary") or not self.ended_cleanly:
            self.notice = self._acquisition.explain(result)

    def check_ending(self) -> None:
        if not self.ended_cleanly:
            raise LeaseLost(f"The browser's lease did not end cleanly. {self.notice}")
