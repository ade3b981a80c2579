"""What a guard knows of its worker: its processes, or what the server that stands in for it reports."""

import math

from profilelease.core.processes import Liveness, ProcessId
from profilelease.fleet.holding.heartbeat import Heartbeat
from profilelease.guard.task_state import Caller
from profilelease.host import process
from profilelease.protocol import calls


class Worker:
    """Until the first report, and so for a local worker always, it counts as heard."""

    def __init__(self, acquiring: ProcessId, heartbeat: Heartbeat) -> None:
        self.process, self._heartbeat = acquiring, heartbeat
        self._program: ProcessId | None = None
        self._heard_s = math.inf
        self._absent: set[str] = set()

    async def adopt(self, call: calls.Adopt) -> None:
        self._program = process.identify(call.pid)

    async def report(self, call: calls.Presence) -> None:
        self._heard_s, self._absent = call.heard_s, set(call.absent)

    def is_awake(self) -> bool:
        """Each renewal needs a new sign of life, so a server that stops reporting fences its workers too."""
        states = map(process.liveness, filter(None, (self.process, self._program)))
        return self._heard_s > self._heartbeat.renewed_s and Liveness.STOPPED not in states

    def caller(self, name: str | None) -> Caller:
        return lambda: name not in self._absent
