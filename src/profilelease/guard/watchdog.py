"""Ends a guard whose phase makes no progress. A call that hangs on storage cannot be cancelled, but a process can."""

import contextlib
import os
import threading
import time
from collections.abc import Callable

from profilelease.core.leasing import phases
from profilelease.core.leasing.phases import Phase
from profilelease.core.terms import Terms
from profilelease.protocol.errors import ProfileLeaseError, StoreUnavailable

TICK_S = 0.5
LAST_ACT_S = 10.0

LastAct = Callable[[StoreUnavailable], object]


class Deadline:
    """The limit of the current phase, which is not the heartbeat's deadline.

    It counts only the time in which the guard runs: a frozen guard is the heartbeat's business.
    """

    def __init__(self, end_process: Callable[[int], object] = os._exit) -> None:
        self.terms = Terms()  # until the request has been read
        self._end_process = end_process
        self._turn = threading.Lock()  # a call that wakes during the last act begins no further phase
        self.enter(Phase.WAITING)

    def enter(self, phase: Phase, last_act: LastAct = lambda error: None) -> None:
        """`last_act` must keep the directory lock: the hung call may wake before the process has ended."""
        with self._turn:
            self.phase, self._last_act, self._stalled_s = phase, last_act, 0.0

    def progress(self) -> None:
        self._stalled_s = 0.0

    def start(self) -> None:
        def count() -> None:
            while self.spend(TICK_S):
                time.sleep(TICK_S)

        threading.Thread(target=count, name="profilelease-deadline", daemon=True).start()

    def spend(self, seconds: float) -> bool:
        """False if that was the phase's last moment."""
        self._stalled_s += seconds
        if self._stalled_s <= (limit_s := phases.limit_s(self.phase, self.terms)):
            return True
        error = StoreUnavailable(
            f"The guard made no progress for {limit_s:g} s while {self.phase}. Check that the profile's disk "
            "and the snapshot storage answer, then try again."
        )
        acting = threading.Thread(target=self._act, args=(error,), daemon=True)
        with self._turn:
            acting.start()
            acting.join(LAST_ACT_S)
            self._end_process(1)
        return False

    def _act(self, error: StoreUnavailable) -> None:
        with contextlib.suppress(ProfileLeaseError):  # then the lease is recovered as a dead guard's
            self._last_act(error)
