"""The one way to hold a lease that is not a task's."""

from typing import Any, Self

from profilelease.client.local import LocalTransport
from profilelease.core.kinds import LeaseKind
from profilelease.protocol.errors import LeaseLost
from profilelease.protocol.options import LeaseOptions


class Hold:
    """A lease on this host for the length of a `with` block. An exception in the block is no incident.

    After the block, `ended_cleanly` and `notice` say how the lease ended.
    """

    def __init__(self, kind: LeaseKind, name: str, program: str, *, wait: float = 0, **ours: Any) -> None:
        policy = kind.policy
        options = LeaseOptions(
            name, wait=wait, headless=policy.browser != "window", max_runtime=policy.max_runtime_s
        )
        self._transport = LocalTransport(options, program, kind=kind, **ours)
        self.ended_cleanly = False
        self.notice = ""  # empty if it ended cleanly, and there is nothing to add

    def __enter__(self) -> Self:
        self.lease = self._transport.begin()
        self.ask = self.lease._ask
        self.adopt, self.ending_fd = self._transport.adopt, self._transport.ending_fd
        return self

    def __exit__(self, *exception: object) -> None:
        result = self._transport.end()
        self.ended_cleanly = result.done
        if result.summary or not self.ended_cleanly:
            self.notice = self._transport.explain(result)

    def check_ending(self) -> None:
        if not self.ended_cleanly:
            raise LeaseLost(f"The browser's lease did not end cleanly. {self.notice}")
