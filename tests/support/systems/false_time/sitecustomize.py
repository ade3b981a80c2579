"""For hosts under libfaketime, which breaks sleeping until a moment of the monotonic clock, as Python does."""

import select
import time


def _sleep(seconds):
    select.select([], [], [], seconds)


time.sleep = _sleep
