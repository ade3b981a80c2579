"""The thread that renews a lease, and the deadline that its renewals earn."""

import math
import threading
from collections.abc import Callable

from profilelease.core.errors import LeaseLost, StoreUnavailable
from profilelease.core.terms import Terms
from profilelease.host.clock import uptime_s

_RETRY_S = 0.1


class Heartbeat:
    """Reading the deadline never waits on the store, so a hung renewal cannot extend it."""

    def __init__(self, renew: Callable[[], object], terms: Terms, sent_s: float) -> None:
        """`sent_s` is the uptime just before the grant was asked for."""
        self.wanted: Callable[[], bool] = lambda: True
        self.on_news: Callable[[], object] = lambda: None  # called on the heartbeat's thread
        self.lost = False
        self._failing = False
        self._asking_since_s = math.inf
        self._renew = renew
        self._terms = terms
        self._sent_s = sent_s
        self._stopped = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, name="profilelease-heartbeat", daemon=True).start()

    @property
    def renewed_s(self) -> float:
        """When the last good renewal was sent."""
        return self._sent_s

    @property
    def deadline_s(self) -> float:
        return self._sent_s + self._terms.trusted_s

    @property
    def expiry_s(self) -> float:
        return self._sent_s + self._terms.ttl_s

    @property
    def forfeit_s(self) -> float:
        return self.expiry_s + self._terms.grace_s

    @property
    def stopped(self) -> bool:
        return self._stopped.is_set()

    @property
    def cut_off(self) -> bool:
        """Did a renewal that was sent in time fail to reach the store?"""
        return self._failing or self._asking_since_s < self.forfeit_s

    def trusted(self) -> bool:
        return not self.stopped and uptime_s() < self.deadline_s

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        # Short waits, because this timer does not count a suspend and `uptime_s` does.
        while not self._stopped.wait(min(max(self._due_in_s(), min(_RETRY_S, self._terms.beat_s)), 1.0)):
            if self._due_in_s() <= 0 and self.wanted():
                self._beat()

    def _due_in_s(self) -> float:
        return self._sent_s + self._terms.beat_s - uptime_s()

    def _beat(self) -> None:
        self._asking_since_s = sent_s = uptime_s()
        try:
            self._renew()
        except StoreUnavailable:
            self._failing = True
        except LeaseLost:
            self.lost = True
            self.stop()
        else:
            if not self.stopped:
                self._sent_s, self._failing = sent_s, False
        self._asking_since_s = math.inf
        self.on_news()
