"""Whether the worker is still there to renew its lease for."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from profilelease.core.processes import Liveness, ProcessId
from profilelease.host import process
from profilelease.host.clock import uptime_s

if TYPE_CHECKING:  # the grant does not wait for them to load
    from profilelease.protocol import calls


class Worker:
    """What calls have told the guard of its worker: its program, or what a server that stands in for it reports.

    Until the first report, and so for a local worker always, it counts as heard.
    """

    def __init__(self, acquiring: ProcessId) -> None:
        self._acquiring = acquiring
        self._program: ProcessId | None = None
        self._heard_s = math.inf
        self._absent: set[str] = set()
        self.last_step_s: float | None = (
            None  # once its server is stopping: the uptime by which one must begin
        )

    async def adopt(self, call: "calls.Adopt") -> None:
        self._program = process.identify(call.pid)

    async def report(self, call: "calls.Presence") -> None:
        self._heard_s, self._absent = call.heard_s, set(call.absent)

    async def drain(self, call: "calls.Drain") -> None:
        self.last_step_s = uptime_s() + call.steps_s

    def is_awake(self, renewed_s: float) -> bool:
        """Each renewal needs a new sign of life, so a server that stops reporting fences its workers too."""
        states = map(process.liveness, filter(None, (self._acquiring, self._program)))
        return self._heard_s > renewed_s and Liveness.STOPPED not in states

    def caller(self, name: str | None) -> Callable[[], bool]:
        return lambda: name not in self._absent
