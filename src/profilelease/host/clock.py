"""The clock that deadlines use."""

import sys
import time

# Both count the time spent suspended: a laptop that wakes must find its deadline passed.
_CLOCK = time.CLOCK_BOOTTIME if sys.platform == "linux" else time.CLOCK_MONOTONIC


def uptime_s() -> float:
    """Seconds since boot, the same for every process on this host."""
    return time.clock_gettime(_CLOCK)
