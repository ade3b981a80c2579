import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from profilelease.browsers import native_locks
from profilelease.browsers.inspection import inspect
from profilelease.core.records import Condition
from tests.support.files.profiles import Pages, chromium
from tests.support.needs import need
from tests.support.tiers import SERVERS

pytestmark = SERVERS

KILLS_IN_A_ROW = (
    10  # of a page that is writing, after one in the first start. Each meets the last one's files.
)
# The shell stores data with the same code, and starts much faster.
PROGRAMS = ["chromium", *["chromium-headless-shell"] * 4]


@pytest.mark.timeout(600)
def test_a_healthy_profile_killed_at_any_moment_is_never_called_damaged(tmp_path):
    def kill_again_and_again(seed, program):
        moments, directory = random.Random(seed), tmp_path / str(seed)
        directory.mkdir()
        with Pages() as pages:
            for kill in range(-1, KILLS_IN_A_ROW):
                with chromium(directory, program=program) as browser:
                    if kill >= 0:
                        browser.visit(pages, "/busy")
                    time.sleep(moments.uniform(0, 0.6))
                for deep in (False, True):
                    diagnosis = inspect(directory, deep=deep)
                    assert diagnosis.condition in (Condition.FREE, Condition.STALE), (seed, kill, diagnosis)
                native_locks.move_aside(directory)
        assert list(directory.glob("Default/IndexedDB/*/*.log")), "the page wrote nothing"

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(kill_again_and_again, range(len(PROGRAMS)), list(map(need, PROGRAMS))))
