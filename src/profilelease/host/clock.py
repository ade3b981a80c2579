"""The clock that deadlines use."""

import sys
import time
from collections.abc import Callable

_POLL_S = 0.01


def uptime_s() -> float:
    """Seconds since boot, the same for every process on this host."""
    # Both count the time spent suspended: a laptop that wakes must find its deadline passed.
    return time.clock_gettime(time.CLOCK_BOOTTIME if sys.platform == "linux" else time.CLOCK_MONOTONIC)


def wall_and_uptime_s() -> tuple[float, float]:
    """Both at one moment, even if this process is frozen while it reads them."""
    while True:
        before_s, now = uptime_s(), time.time()
        if uptime_s() - before_s < _POLL_S:
            return now, before_s


def wait_until(condition: Callable[[], bool], timeout_s: float) -> bool:
    deadline_s = uptime_s() + timeout_s
    while not condition():
        if uptime_s() >= deadline_s:
            return False
        time.sleep(_POLL_S)
    return True
